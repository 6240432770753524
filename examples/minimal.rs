//! A thousand particles drift through four ranks' domains, and their ghosts follow.
#![forbid(unsafe_code)]

use halocline::{Cell, Communicator, Device, Item, Kernel, Mut, NewParticles, View, ViewMut};

halocline::kernel! {
    struct Drift<'a> { x: ViewMut<'a, [f32; 3]>, v: View<'a, [f32; 3]> }
}

impl Kernel for Drift<'_> {
    fn run(&self, item: Item) {
        let (x, v) = (self.x.get(item), self.v.get(item.index()));
        self.x.set(item, [0, 1, 2].map(|d| x[d] + 0.01 * v[d]));
    }
}

fn main() -> halocline::Result<()> {
    let counts = halocline::threads(4, |world| {
        let ids: Vec<u64> = (0..1000).skip(world.rank()).step_by(world.size()).collect();
        let x: Vec<_> = ids.iter().map(|i| [1, 10, 100].map(|k| (i / k % 10) as f32)).collect();
        let v: Vec<_> = x.iter().map(|x| [x[1].sin(), x[2].sin(), x[0].sin()]).collect();

        let device = Device::cpu();
        let builder = Communicator::builder(world, &device).cell(Cell::orthogonal([10.0; 3]));
        let mut comm = builder.cutoff(2.5).skin(0.3).build::<f32>()?;
        let velocity = comm.add_field::<[f32; 3]>("velocity")?; // moves with its particle
        comm.insert(NewParticles::new(&ids, &x).with(velocity, &v))?; // from any rank, anywhere
        for _ in 0..1000 {
            let (x, v) = comm.borrow((Mut(comm.positions()), velocity))?;
            device.launch(x.owned(), Drift { x, v })?; // the program's own kernel
            if comm.needs_rebuild()? {
                comm.rebuild()?; // wrap, migrate, sort, choose ghosts
            } else {
                comm.forward(comm.positions())?; // owners to ghosts
            }
        }
        Ok((comm.owned(), comm.ghosts()))
    })?;
    println!("owned particles and ghosts on each rank: {counts:?}");
    Ok(())
}
