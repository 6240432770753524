//! Lending several fields to kernels at once.

use bytemuck::Pod;
use halocline_kernels::{View, ViewMut, raw};

use super::field::for_tuples;
use super::{Field, Particles, Traffic};
use crate::Result;

/// Asks [`Communicator::borrow`](crate::Communicator::borrow) for a field to write.
#[derive(Clone, Copy, Debug)]
pub struct Mut<T>(pub Field<T>);

/// What can be borrowed: a field to read, a [`Mut`] field to write, or a tuple or option of those.
pub trait Borrowable {
    /// A [`View`], a [`ViewMut`], or a tuple or option of those.
    type Views<'a>;

    #[doc(hidden)]
    fn lend<'a>(self, lender: &mut Lender<'a>) -> Result<Self::Views<'a>>;
}

/// How a column has been lent in the present borrow.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Claim {
    #[default]
    None,
    Read,
    Write,
}

/// Makes the views of one borrow, and sees that none which writes overlaps another.
pub struct Lender<'a>(&'a mut Particles);

impl<'a> Lender<'a> {
    pub(crate) fn new(particles: &'a mut Particles) -> Self {
        particles.columns.iter_mut().for_each(|column| column.claim = Claim::None);
        Self(particles)
    }

    fn claim<T: Pod>(&mut self, field: Field<T>, claim: Claim) -> Result<raw::RawRows> {
        let (index, owned, local) = (self.0.index(field.id)?, self.0.owned, self.0.local);
        let column = &mut self.0.columns[index];
        if column.claim == Claim::Write || (column.claim == Claim::Read && claim == Claim::Write) {
            return Err(column.refusal("borrow", "it is named twice, and once to be written"));
        }
        // An exchange in flight has its own stream, so a view must leave out what that one touches.
        let rows = match (&mut column.traffic, claim) {
            (Traffic::None, _) => local,
            (Traffic::Forward, Claim::Read) => owned,
            (Traffic::Reverse { was_lent }, _) => {
                *was_lent = true;
                owned
            }
            _ => {
                return Err(
                    column.refusal("borrow", "an unfinished exchange is using its owned rows")
                );
            }
        };
        column.claim = claim;
        Ok(column.array.raw::<T>(rows, owned))
    }
}

impl<T: Pod> Borrowable for Field<T> {
    type Views<'a> = View<'a, T>;

    fn lend<'a>(self, lender: &mut Lender<'a>) -> Result<View<'a, T>> {
        // SAFETY: the particles are borrowed for `'a`, and the claim keeps writers away.
        lender.claim(self, Claim::Read).map(|rows| unsafe { raw::view(rows) })
    }
}

impl<T: Pod> Borrowable for Mut<T> {
    type Views<'a> = ViewMut<'a, T>;

    fn lend<'a>(self, lender: &mut Lender<'a>) -> Result<ViewMut<'a, T>> {
        // SAFETY: the particles are borrowed for `'a`, and the claim keeps all other views away.
        lender.claim(self.0, Claim::Write).map(|rows| unsafe { raw::view_mut(rows) })
    }
}

macro_rules! tuple {
    ($($part:ident)*) => {
        impl<$($part: Borrowable),*> Borrowable for ($($part,)*) {
            type Views<'a> = ($($part::Views<'a>,)*);

            #[allow(non_snake_case)]
            fn lend<'a>(self, lender: &mut Lender<'a>) -> Result<Self::Views<'a>> {
                let ($($part,)*) = self;
                Ok(($($part.lend(lender)?,)*))
            }
        }
    };
}
for_tuples!(tuple);

impl<B: Borrowable> Borrowable for Option<B> {
    type Views<'a> = Option<B::Views<'a>>;

    fn lend<'a>(self, lender: &mut Lender<'a>) -> Result<Self::Views<'a>> {
        self.map(|fields| fields.lend(lender)).transpose()
    }
}
