//! Pack, unpack and accumulate: the three kernels behind every exchange, migration and reordering.
//!
//! Rows travel in *slots*, and each mailbox holds a range of those. Within a mailbox, all rows of
//! one column come before those of the next. On a GPU a few neighbouring threads share each slot;
//! a CPU goes column by column and mailbox by mailbox, and calls the same [`Move`].

use core::marker::PhantomData;
use core::ptr::null_mut;

use super::rows::{Move, Rule, Share, Shift};
use crate::{Argument, DeviceId, Item, Items, Kernel, View, kernel};

/// The columns in one launch.
pub const MAX_COLUMNS: usize = 8;
/// The mailboxes in one launch: a rank and its 26 neighbours.
pub const MAX_MAILBOXES: usize = 27;

/// The last of an array's first `count` elements that passes a test of its index and value, or else
/// element 0. Indexing a kernel's argument by a variable would make every GPU thread copy all the
/// arguments to local memory, so this is written out in full.
macro_rules! find_last {
    ($array:expr, $count:expr, $test:expr, $($index:literal)*) => {{
        let _: [_; 1 + [$($index),*].len()] = $array;
        let mut found = $array[0];
        'search: {$(
            if $index >= $count {
                break 'search;
            }
            let element = $array[$index];
            if $test($index, element) {
                found = element;
            }
        )*}
        found
    }};
}

/// One array's part in an exchange.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Column {
    pub array: *mut u8,
    /// Stands in for the mailbox of the slots that stay on this rank.
    pub local: *mut u8,
    pub array_rows: u32,
    pub row_bytes: u32,
    /// The sum of `row_bytes` over the columns that come earlier in a mailbox.
    pub bytes_before: u32,
    pub rule: Rule,
}

/// Where the slots `start..end` are kept.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Mailbox {
    /// Null for the slots that stay on this rank.
    pub address: *mut u8,
    pub start: u32,
    pub end: u32,
}

/// The columns and mailboxes of one launch. They travel as its arguments, so that no table on the
/// device has to be kept current.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Batch<'a> {
    column_count: u32,
    mailbox_count: u32,
    /// A slot has `1 << thread_bits` items.
    thread_bits: u32,
    device: DeviceId,
    columns: [Column; MAX_COLUMNS],
    mailboxes: [Mailbox; MAX_MAILBOXES],
    memory: PhantomData<&'a ()>,
}

impl Argument for Batch<'_> {
    fn is_on(&self, device: DeviceId) -> bool {
        self.device == device
    }
}

impl Batch<'_> {
    /// Takes at least one column and one mailbox. Each mailbox starts where the one before ends.
    ///
    /// # Safety
    /// While the batch is used, every array, mailbox and local range is initialised memory that
    /// `device` can reach, as large as described and aligned for its column's words. What a launch
    /// writes overlaps nothing else that it or any concurrent work uses.
    pub unsafe fn new(device: DeviceId, columns: &[Column], mailboxes: &[Mailbox]) -> Self {
        assert!(mailboxes.windows(2).all(|pair| pair[0].end == pair[1].start));
        assert!(mailboxes.iter().all(|mailbox| mailbox.start <= mailbox.end));
        let words = columns.iter().map(|column| column.row_bytes / column.rule.word_bytes());
        let end = mailboxes[mailboxes.len() - 1].end;
        let mut batch = Self {
            column_count: columns.len() as u32,
            mailbox_count: mailboxes.len() as u32,
            thread_bits: words.max().unwrap_or(1).clamp(1, 32).next_power_of_two().ilog2(),
            device,
            columns: [columns[0]; MAX_COLUMNS],
            mailboxes: [Mailbox { address: null_mut(), start: end, end }; MAX_MAILBOXES],
            memory: PhantomData,
        };
        batch.columns[..columns.len()].copy_from_slice(columns);
        batch.mailboxes[..mailboxes.len()].copy_from_slice(mailboxes);
        batch
    }

    /// The items that a launch over all its slots needs.
    pub fn slot_items(&self) -> usize {
        self.items((self.mailboxes[MAX_MAILBOXES - 1].end - self.mailboxes[0].start) as usize)
    }

    /// The items that a launch over some rows needs.
    pub fn items(&self, rows: usize) -> usize {
        rows << self.thread_bits
    }

    /// Which row of the launch an item works on, and its share of it.
    #[inline(always)]
    fn split(&self, item: Item) -> (u32, Share) {
        let stride = 1 << self.thread_bits;
        let first = item.index() as u32 & (stride - 1);
        ((item.index() >> self.thread_bits) as u32, Share { first, stride })
    }

    #[inline(always)]
    fn mailbox_of(&self, slot: u32) -> Option<Mailbox> {
        let mailbox = find_last!(
            self.mailboxes, self.mailbox_count, |_, mailbox: Mailbox| mailbox.start <= slot,
            1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26
        );
        (mailbox.start <= slot && slot < mailbox.end).then_some(mailbox)
    }

    /// The GPU's order: all columns of one slot.
    #[inline(always)]
    fn visit_slot(&self, slot: u32, share: Share, visit: impl Fn(Place)) {
        if let Some(mailbox) = self.mailbox_of(slot) {
            for wanted in 0..self.column_count {
                let column = find_last!(self.columns, self.column_count, |index, _| index == wanted, 1 2 3 4 5 6 7);
                visit(Place { column, mailbox, slot, share });
            }
        }
    }

    /// The CPU's order, with a loop of its own for each of the commonest columns.
    #[inline(always)]
    fn visit_all(&self, visit: impl Fn(Place)) {
        for &column in &self.columns[..self.column_count as usize] {
            for &mailbox in &self.mailboxes[..self.mailbox_count as usize] {
                macro_rules! loops {
                    ($($rule:ident $bytes:literal),*) => {
                        match (column.rule, column.row_bytes) {
                            $((Rule::$rule, $bytes) => {
                                loops!(@ Column { rule: Rule::$rule, row_bytes: $bytes, ..column })
                            })*
                            _ => loops!(@ column),
                        }
                    };
                    (@ $column:expr) => {
                        for slot in mailbox.start..mailbox.end {
                            visit(Place { column: $column, mailbox, slot, share: Share::WHOLE });
                        }
                    };
                }
                loops!(
                    Copy4 4, Copy8 8, Copy4 12, Copy16 16, Copy8 24, Image 12, PositionF32 12,
                    PositionF64 24, SumF32 4, SumF32 12, SumF64 8, SumF64 24, Sum64 24
                );
            }
        }
    }
}

/// One thread's share of one column of a slot that is within `mailbox`.
#[derive(Clone, Copy)]
struct Place {
    column: Column,
    mailbox: Mailbox,
    slot: u32,
    share: Share,
}

impl Place {
    #[inline(always)]
    fn in_mailbox(&self) -> *mut u8 {
        let Self { column, mailbox, slot, .. } = self;
        let before = (mailbox.end - mailbox.start) as usize * column.bytes_before as usize;
        let first = if mailbox.address.is_null() {
            column.local
        } else {
            mailbox.address.wrapping_add(before)
        };
        first.wrapping_add((slot - mailbox.start) as usize * column.row_bytes as usize)
    }

    #[inline(always)]
    fn in_array(&self, row: u32) -> *mut u8 {
        assert!(row < self.column.array_rows);
        self.column.array.wrapping_add(row as usize * self.column.row_bytes as usize)
    }

    #[inline(always)]
    fn moving(&self, from: *const u8, to: *mut u8) -> Move {
        Move { from, to, bytes: self.column.row_bytes, rule: self.column.rule, share: self.share }
    }
}

kernel! {
    /// Copies rows into mailboxes. It takes [`Batch::slot_items`] items.
    pub struct Pack<'a> in "exchange" {
        /// If empty, each slot is its own row.
        pub slot_rows: View<'a, u32>,
        /// Needed only for rules that shift.
        pub slot_shifts: View<'a, Shift>,
        pub vectors: [[f64; 3]; 3],
        pub batch: Batch<'a>,
    }
}

impl Pack<'_> {
    #[inline(always)]
    fn pack(&self, place: Place) {
        let slot = place.slot as usize;
        let row = if self.slot_rows.is_empty() { place.slot } else { self.slot_rows.get(slot) };
        let movement = place.moving(place.in_array(row), place.in_mailbox());
        movement.copy_shifted(|| self.slot_shifts.get(slot), &self.vectors);
    }
}

impl Kernel for Pack<'_> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let (offset, share) = self.batch.split(item);
        self.batch
            .visit_slot(self.batch.mailboxes[0].start + offset, share, |place| self.pack(place));
    }

    fn run_all(&self, _: Items) {
        self.batch.visit_all(
            #[inline(always)]
            |place| self.pack(place),
        );
    }
}

kernel! {
    /// Copies each slot to the row with its number. It takes [`Batch::slot_items`] items.
    pub struct Unpack<'a> in "exchange" {
        pub batch: Batch<'a>,
    }
}

#[inline(always)]
fn unpack(place: Place) {
    place.moving(place.in_mailbox(), place.in_array(place.slot)).copy();
}

impl Kernel for Unpack<'_> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let (offset, share) = self.batch.split(item);
        self.batch.visit_slot(self.batch.mailboxes[0].start + offset, share, unpack);
    }

    fn run_all(&self, _: Items) {
        self.batch.visit_all(unpack);
    }
}

kernel! {
    /// Adds each slot to the row that it was packed from, with no atomics and in a fixed order: that
    /// of the entries on a GPU, and of the slots on a CPU. It takes [`Batch::items`] for the entries.
    pub struct Accumulate<'a> in "exchange" {
        pub slot_rows: View<'a, u32>,
        /// The same pairs of row and slot, with those of each row next to each other.
        pub entry_rows: View<'a, u32>,
        pub entry_slots: View<'a, u32>,
        pub batch: Batch<'a>,
    }
}

#[inline(always)]
fn accumulate(place: Place, row: u32) {
    place.moving(place.in_mailbox(), place.in_array(row)).add();
}

impl Kernel for Accumulate<'_> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let (entry, share) = self.batch.split(item);
        let mut entry = entry as usize;
        let row = self.entry_rows.get(entry);
        // A row's first entry does the work of them all.
        if entry > 0 && self.entry_rows.get(entry - 1) == row {
            return;
        }
        while entry < self.entry_rows.len() && self.entry_rows.get(entry) == row {
            self.batch
                .visit_slot(self.entry_slots.get(entry), share, |place| accumulate(place, row));
            entry += 1;
        }
    }

    fn run_all(&self, _: Items) {
        self.batch.visit_all(
            #[inline(always)]
            |place| accumulate(place, self.slot_rows.get(place.slot as usize)),
        );
    }
}
