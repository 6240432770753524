//! Which ranks hold the mesh, and which of them need each particle.

use std::ops::Range;

use halocline_kernels::engine::ghosts::Entries;
use halocline_kernels::engine::pme::charges::{CountSlabs, ListSlabs, SlabFinder};
use halocline_kernels::engine::pme::stencil::MeshMap;
use halocline_kernels::{Real, View};

use crate::device::Scanner;
use crate::transfer::{SendLists, Transport};
use crate::{BinSort, Buffer, Device, Result};

/// The ranks from `first_rank` on each have a slab, of at least one plane and one line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slabs {
    pub first_rank: usize,
    pub count: usize,
}

impl Slabs {
    pub fn ranks(self) -> Range<usize> {
        self.first_rank..self.first_rank + self.count
    }

    /// A slab's part of the indices along an axis.
    pub fn share(self, slab: usize, size: usize) -> Range<usize> {
        slab * size / self.count..(slab + 1) * size / self.count
    }
}

/// Lists one rank's particles by the slabs that they touch.
pub(super) struct Distribution {
    device: Device,
    /// The ranks that have a slab, in the order of the slots. This rank, if it is one, comes last.
    peers: Vec<usize>,
    plane_slabs: Buffer<u32>,
    links: Buffer<u32>,
    scanner: Scanner,
    sort: BinSort,
    pub lists: SendLists,
}

impl Distribution {
    pub fn new(
        Transport { world, device, .. }: &Transport,
        slabs: Slabs,
        planes: usize,
    ) -> Result<Self> {
        let mut peers = Vec::from_iter(slabs.ranks());
        peers.sort_by_key(|&peer| peer == world.rank());
        let mut links = vec![0; slabs.count];
        peers.iter().zip(0..).for_each(|(peer, link)| links[peer - slabs.first_rank] = link);
        let plane_slabs =
            (0..slabs.count).flat_map(|slab| slabs.share(slab, planes).map(move |_| slab as u32));
        Ok(Self {
            device: device.clone(),
            peers,
            plane_slabs: Buffer::from_slice(device, &Vec::from_iter(plane_slabs))?,
            links: Buffer::from_slice(device, &links)?,
            scanner: Scanner::new(device)?,
            sort: BinSort::new(device)?,
            lists: SendLists::new(device)?,
        })
    }

    /// Makes the lists, and gives each slab's rank with the particles for it. It waits for the device.
    pub fn plan<R: Real>(
        &mut self,
        map: MeshMap,
        positions: View<[R; 3]>,
    ) -> Result<Vec<(usize, u32)>> {
        let (finder, links, rows) = (
            SlabFinder { positions, map, plane_slabs: self.plane_slabs.view() },
            self.links.view(),
            positions.len(),
        );
        self.device.launch(rows, CountSlabs { finder, counts: self.scanner.counts(rows)? })?;
        let fill =
            |entries: Entries| self.device.launch(rows, ListSlabs { finder, links, entries });
        let starts = self.lists.make(
            (&mut self.scanner, &mut self.sort),
            (links.len(), View::empty()),
            fill,
        )?;
        Ok(self
            .peers
            .iter()
            .zip(starts.windows(2))
            .map(|(&peer, slots)| (peer, slots[1] - slots[0]))
            .collect())
    }
}
