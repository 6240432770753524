//! The collective check of whether a rebuild is due.

use halocline::{Cell, NewParticles};
use halocline_tests::{Host, Scenario, Variant, on_each_host};

/// The cutoff is 1.5 and the skin 0.5.
fn gas() -> Scenario {
    Scenario { skin: 0.5, ..Scenario::gas([2, 2, 1], 100) }
}

fn one_particle_past_half_the_skin_tells_every_rank(host: Host) {
    host.ranks(4, |rank| {
        let mut scenario = gas();
        let mut comm = scenario.load::<f32>(&rank, Variant::DEFAULT)?.comm;
        assert!(!comm.needs_rebuild()?);
        scenario.displace(&mut comm, |_| [0.14, -0.14, 0.14])?;
        assert!(!comm.needs_rebuild()?);
        scenario
            .displace(&mut comm, |index| if index == 17 { [0.0, -0.02, 0.0] } else { [0.0; 3] })?;
        assert!(comm.needs_rebuild()?);
        comm.rebuild()?;
        assert!(!comm.needs_rebuild()?);
        if rank.index == 3 {
            comm.insert(NewParticles::new(&[1], &[[0.0; 3]]))?;
        }
        assert!(comm.needs_rebuild()?);
        Ok(())
    });
}

/// A pair that was left out is at least 2 apart, and must not come within 1.5.
fn deformation_counts_against_the_skin(host: Host) {
    // The scale along x, the shear of x by y, a further move of one particle, and the answer.
    let cases = [
        (0.76, 0.0, 0.0, false),
        (0.74, 0.0, 0.0, true),
        (0.9, 0.0, 0.14, false),
        (0.9, 0.0, 0.16, true),
        (3.0, 0.0, 0.24, false),
        // The least stretch of a shear g is sqrt(1 + g²/4) - g/2, which is 0.75 at g = 0.583.
        (1.0, 0.57, 0.0, false),
        (1.0, 0.6, 0.0, true),
    ];
    host.ranks(4, |rank| {
        for (scale, shear, extra, expected) in cases {
            let mut scenario = gas();
            let (mut comm, x) =
                (scenario.load::<f64>(&rank, Variant::DEFAULT)?.comm, scenario.positions.clone());
            let vectors = [[10.0 * scale, 0.0, 0.0], [10.0 * shear, 10.0, 0.0], [0.0, 0.0, 10.0]];
            comm.set_cell(Cell::triclinic(vectors).with_origin([0.0, 5.0, 0.0]))?;
            let carried = |k: usize| (scale - 1.0) * x[k][0] + shear * x[k][1];
            scenario
                .displace(&mut comm, |k| [carried(k), 5.0, if k == 3 { extra } else { 0.0 }])?;
            assert_eq!(
                comm.needs_rebuild()?,
                expected,
                "scale {scale}, shear {shear}, move {extra}"
            );
        }
        Ok(())
    });
}

on_each_host! {
    one_particle_past_half_the_skin_tells_every_rank: mpi,
    deformation_counts_against_the_skin,
}
