//! Copying a ledger, and moving it.
//!
//! INVARIANT: wherever a move stops, at most one of its two stores is open to gates.

use crate::{Changes, Order, Payloads, Store, StoreError, Turn};

/// The name of the value that closes a store. An empty one leaves it open.
pub(crate) const CLOSED: &str = "closed";

/// Why no gate may write to a store.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, miette::Diagnostic)]
pub enum Closed {
    #[error("the ledger is being moved to {to}")]
    #[diagnostic(
        code("ledger-moving"),
        help("if `lychgate migrate` was stopped, run it again; to stay, put `store` back first")
    )]
    Leaving { attempt: String, to: String },
    #[error("the ledger has moved to {to}")]
    #[diagnostic(
        code("ledger-moved"),
        help("set `store` in lychgate.toml to match, run `lychgate migrate`, and restart gates")
    )]
    Left { attempt: String, to: String },
    #[error("the ledger is still being copied into this store")]
    #[diagnostic(code("ledger-moving"), help("if `lychgate migrate` was stopped, run it again"))]
    Arriving { attempt: String },
}

/// One attempt to move a ledger.
pub struct Move<'a> {
    pub from: &'a mut dyn Store,
    pub to: &'a mut dyn Store,
    /// How `to` is named to those who find `from` closed.
    pub name: &'a str,
    /// One word that no other attempt has. A later attempt makes an earlier one fail.
    pub attempt: &'a str,
}

impl Move<'_> {
    /// Closes the one store, copies it, has `check` accept the copy, and opens the other. It takes
    /// up an attempt that was stopped. After an error before the copy is whole, `from` is open again.
    pub fn run<E: From<StoreError>>(
        mut self,
        progress: impl FnMut(u64, u64),
        check: impl FnOnce(&mut dyn Store) -> Result<(), E>,
    ) -> Result<(), E> {
        let (attempt, to) = (self.attempt.to_owned(), self.name.to_owned());
        if let Some(Closed::Left { attempt, to }) = Closed::of(self.from)? {
            // Another machine may know the same place by another name.
            let is_there = extends(self.to, self.from)?;
            return Ok(if is_there {
                self.arrive(attempt)
            } else {
                Err(Closed::Left { attempt, to }.into())
            }?);
        }
        let leaving = Closed::Leaving { attempt: attempt.clone(), to: to.clone() };
        require_vacant(self.from, self.to)?;
        self.from.change(|_, turn| match turn.closed {
            None | Some(Closed::Leaving { .. }) => Ok(Closed::set(Some(&leaving))),
            Some(closed) => Err(StoreError::from(closed)),
        })?;
        let copied = fill(self.from, self.to, &attempt, progress);
        if let Err(error) = copied.map_err(E::from).and_then(|()| check(self.to)) {
            // If this fails too, the store says how to open it.
            let _ = replace(self.from, &leaving, None);
            return Err(error);
        }
        replace(self.from, &leaving, Some(&Closed::Left { attempt: attempt.clone(), to }))?;
        Ok(self.arrive(attempt)?)
    }

    /// Opens a store whose move was stopped before the copy was whole, and says if it was one.
    pub fn call_off(store: &mut dyn Store) -> Result<bool, StoreError> {
        match Closed::of(store)? {
            None => Ok(false),
            Some(leaving @ Closed::Leaving { .. }) => replace(store, &leaving, None).map(|()| true),
            Some(closed) => Err(closed.into()),
        }
    }

    fn arrive(&mut self, attempt: String) -> Result<(), StoreError> {
        let arriving = Closed::Arriving { attempt };
        match Closed::of(self.to)? {
            None => Ok(()),
            Some(closed) if closed == arriving => replace(self.to, &arriving, None),
            Some(closed) => Err(closed.into()),
        }
    }
}

/// Copies one moment of a ledger into an empty store, has `check` accept the copy, and opens it.
pub fn copy<E: From<StoreError>>(
    from: &mut dyn Store,
    to: &mut dyn Store,
    attempt: &str,
    progress: impl FnMut(u64, u64),
    check: impl FnOnce(&mut dyn Store) -> Result<(), E>,
) -> Result<(), E> {
    fill(from, to, attempt, progress)?;
    check(to)?;
    Ok(replace(to, &Closed::Arriving { attempt: attempt.into() }, None)?)
}

impl Closed {
    pub fn of(store: &mut dyn Store) -> Result<Option<Self>, StoreError> {
        Self::read(store.value(CLOSED)?)
    }

    pub(crate) fn read(value: Option<Vec<u8>>) -> Result<Option<Self>, StoreError> {
        let value = value.unwrap_or_default();
        Ok(Some(match Vec::from_iter(String::from_utf8_lossy(&value).splitn(3, ' '))[..] {
            [""] => return Ok(None),
            ["leaving", attempt, to] => Self::Leaving { attempt: attempt.into(), to: to.into() },
            ["left", attempt, to] => Self::Left { attempt: attempt.into(), to: to.into() },
            ["arriving", attempt] => Self::Arriving { attempt: attempt.into() },
            _ => return Err(StoreError::Damaged("it is closed for no known reason".into())),
        }))
    }

    fn set(closed: Option<&Self>) -> Changes {
        let value = match closed {
            None => String::new(),
            Some(Self::Leaving { attempt, to }) => format!("leaving {attempt} {to}"),
            Some(Self::Left { attempt, to }) => format!("left {attempt} {to}"),
            Some(Self::Arriving { attempt }) => format!("arriving {attempt}"),
        };
        Changes::value(CLOSED, value)
    }
}

/// Leaves `to` closed, as arriving.
fn fill(
    from: &mut dyn Store,
    to: &mut dyn Store,
    attempt: &str,
    progress: impl FnMut(u64, u64),
) -> Result<(), StoreError> {
    let arriving = Closed::Arriving { attempt: attempt.into() };
    to.change(|to, _| {
        require_vacant(from, to)
            .map(|()| Changes { clears_all: true, ..Closed::set(Some(&arriving)) })
    })?;
    from.freeze()?;
    let copied = each_part(from, progress, |part| {
        to.change(|_, turn| require(&turn, &arriving).map(|()| part))
    });
    let is_whole = copied.and_then(|()| extends(to, from));
    from.unlock();
    is_whole?.then_some(()).ok_or(StoreError::Damaged("its copy does not end as it does".into()))
}

fn each_part(
    from: &mut dyn Store,
    mut progress: impl FnMut(u64, u64),
    mut put: impl FnMut(Changes) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let (size, mut next, mut key, mut order) = (from.size()?, 0, Vec::new(), Order::default());
    loop {
        let (rows, keys, orders) = (
            from.page(next..size, Payloads::With)?,
            from.keys_after(&key)?,
            from.orders_after(&order)?,
        );
        if rows.is_empty() && keys.is_empty() && orders.is_empty() {
            break;
        }
        next = rows.last().map_or(next, |last| last.id + 1);
        key = keys.last().map_or(key, |(last, _)| last.clone());
        order = orders.last().cloned().unwrap_or(order);
        put(Changes { rows, keys, orders, ..Changes::default() })?;
        progress(next, size);
    }
    for name in from.value_names()?.iter().filter(|name| *name != CLOSED) {
        put(Changes::value(name, from.value(name)?.unwrap_or_default()))?;
    }
    Ok(())
}

/// It may hold nothing, an unfinished copy of this ledger, or what this ledger once left behind.
fn require_vacant(from: &mut dyn Store, to: &mut dyn Store) -> Result<(), StoreError> {
    let is_vacant = match Closed::of(to)? {
        _ if to.size()? == 0 => true,
        Some(Closed::Arriving { .. }) => record(to, 0)? == record(from, 0)?,
        Some(Closed::Left { .. }) => extends(from, to)?,
        Some(Closed::Leaving { .. }) | None => false,
    };
    is_vacant.then_some(()).ok_or(StoreError::Occupied("that store holds a ledger already"))
}

/// Whether `longer` has the last commit of `shorter`.
fn extends(longer: &mut dyn Store, shorter: &mut dyn Store) -> Result<bool, StoreError> {
    let last = shorter.size()?.saturating_sub(1);
    Ok(record(longer, last)? == record(shorter, last)?)
}

fn record(store: &mut dyn Store, id: u64) -> Result<Vec<crate::Row>, StoreError> {
    store.page(id..id + 1, Payloads::Without)
}

fn replace(store: &mut dyn Store, old: &Closed, new: Option<&Closed>) -> Result<(), StoreError> {
    store.change(|_, turn| require(&turn, old).map(|()| Closed::set(new)))
}

fn require(turn: &Turn, closed: &Closed) -> Result<(), StoreError> {
    let is_ours = turn.closed.as_ref() == Some(closed);
    is_ours.then_some(()).ok_or(StoreError::Occupied("another `lychgate migrate` has taken over"))
}
