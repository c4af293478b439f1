//! One gate's store, anchor and clock. Each read or write may fail, be the process's last, or be
//! overtaken by another gate.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use lychgate_core::{Hex, Millis};
use lychgate_gate::{AnchorFiles, Clock, GateError};
use lychgate_store::{Changes, Order, Payloads, Row, Scrubbed, Store, StoreError, Turn};
use parking_lot::MutexGuard;

use crate::world::{GATES, Machine, Stage, Weather, World};

const PAGE_ROWS: usize = 16;

#[derive(Clone)]
pub struct Fake {
    pub stage: Arc<Stage>,
    pub gate: usize,
}

impl Fake {
    /// The world, unless the process has died by now.
    fn reach(&self, place: &str) -> Option<MutexGuard<'_, World>> {
        let mut world = self.stage.world.lock();
        let odds = world.odds.overtaken;
        if world.writer.is_none() && world.chance(odds) {
            let other = world.dice.usize(..GATES);
            if MutexGuard::unlocked(&mut world, || self.stage.step(other)) {
                world.note("overtaken", format_args!("gate {} by {other} at {place}", self.gate));
            }
        }
        match &mut world.gates[self.gate].fuse {
            Some(0) => world.kill(self.gate, &format!("crash at {place}")),
            Some(left) => *left -= 1,
            None => {}
        }
        world.gates[self.gate].is_alive.then_some(world)
    }

    fn store(&self, place: &str) -> Result<MutexGuard<'_, World>, StoreError> {
        let mut world = self.reach(place).ok_or(StoreError::Unavailable("dead".into()))?;
        let odds = world.odds.read_fails;
        if world.weather == Weather::Unreachable || world.chance(odds) {
            world.trouble(self.gate, "read fails");
            return Err(failure(&mut world));
        }
        Ok(world)
    }

    fn anchor<T>(
        &self,
        place: &str,
        odds: impl Fn(&World) -> u32,
        using: impl FnOnce(&mut Machine, bool) -> Option<T>,
    ) -> Result<T, GateError> {
        let used = self.reach(place).and_then(|mut world| {
            let (odds, machine) = (odds(&world), world.gates[self.gate].machine);
            let fails = world.chance(odds);
            if fails {
                world.trouble(self.gate, "anchor fails");
            }
            using(&mut world.machines[machine], fails).filter(|_| !fails)
        });
        used.ok_or_else(|| GateError::File("the anchor".into(), "injected".into()))
    }
}

macro_rules! unused {
    ($($name:ident($($kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $(_: $kind),*) -> $result { unreachable!(stringify!($name)) })*
    };
}

impl Store for Fake {
    unused! {
        freeze() -> Result<(), StoreError>;
        keys_after(&[u8]) -> Result<Vec<(Vec<u8>, u64)>, StoreError>;
        orders_after(&Order) -> Result<Vec<Order>, StoreError>;
        value_names() -> Result<Vec<String>, StoreError>;
        take_post(u32) -> Result<bool, StoreError>;
        leave_post() -> ();
        scrub() -> Result<Scrubbed, StoreError>;
    }

    fn lock(&mut self) -> Result<Turn, StoreError> {
        let mut world = self.store("the lock")?;
        assert_eq!(world.writer.replace(self.gate), None, "the lock was never given back");
        Ok(Turn {
            size: world.ledger.rows.len() as u64,
            checkpoint: world.ledger.rows.last().and_then(|last| last.row.checkpoint.clone()),
            time: world.is_remote.then(|| world.wall()),
            has_room: world.weather != Weather::Full,
            closed: None,
        })
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        let mut world = self.reach("a commit").ok_or(StoreError::Unavailable("dead".into()))?;
        assert_eq!(world.writer, Some(self.gate), "a commit with no lock");
        let (odds, weather) = (world.odds.write_fails, world.weather);
        let fault = match weather {
            Weather::Failing | Weather::Unreachable => Some("write lost"),
            _ if world.chance(odds) => world.pick(["write lost", "write landed", "write unsynced"]),
            _ => None,
        };
        fault.inspect(|fault| world.trouble(self.gate, fault));
        if fault != Some("write lost") {
            world.land(self.gate, changes, fault != Some("write unsynced"));
        }
        if world.is_remote {
            world.writer = None;
        }
        if fault.is_some() && world.chance(200) {
            world.kill(self.gate, "crash in doubt");
        }
        fault.map_or(Ok(()), |_| Err(failure(&mut world)))
    }

    fn unlock(&mut self) {
        self.stage.world.lock().writer.take_if(|writer| *writer == self.gate);
    }

    fn size(&mut self) -> Result<u64, StoreError> {
        Ok(self.store("a read")?.ledger.rows.len() as u64)
    }

    fn page(&mut self, ids: Range<u64>, payloads: Payloads) -> Result<Vec<Row>, StoreError> {
        let world = self.store("a read")?;
        let rows = ids.map_while(|id| world.ledger.get(id)).take(PAGE_ROWS);
        let mut rows = Vec::from_iter(rows.map(|kept| kept.row.clone()));
        if payloads == Payloads::Without {
            rows.iter_mut().for_each(|row| row.payload = None);
        }
        Ok(rows)
    }

    fn following(&mut self, id: u64) -> Result<Vec<u64>, StoreError> {
        let rows = &self.store("a read")?.ledger.rows;
        Ok(rows.iter().filter(|kept| kept.row.about == Some(id)).map(|kept| kept.row.id).collect())
    }

    fn followed(&mut self, ids: Range<u64>) -> Result<Vec<u64>, StoreError> {
        let rows = &self.store("a read")?.ledger.rows;
        Ok(ids.filter(|id| rows.iter().any(|kept| kept.row.about == Some(*id))).collect())
    }

    fn orders(
        &mut self,
        target: &str,
        after: u64,
        time: u64,
        max: usize,
    ) -> Result<Vec<u64>, StoreError> {
        let orders = &self.store("a read")?.ledger.orders;
        let is_due = |it: &&Order| it.target == target && it.id > after && it.expires_at > time;
        Ok(orders.iter().filter(is_due).map(|order| order.id).take(max).collect())
    }

    fn keyed(&mut self, prefix: &[u8]) -> Result<Vec<u64>, StoreError> {
        let keys = &self.store("a read")?.ledger.keys;
        let found = keys.iter().filter(|(key, _)| key.starts_with(prefix));
        let mut ids = Vec::from_iter(found.map(|(_, id)| *id));
        ids.sort_unstable();
        Ok(ids)
    }

    fn value(&mut self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let mut world = self.store("a read")?;
        let value = world.ledger.values.get(name).map(|value| value.to_vec());
        if name.starts_with("activity snapshot") {
            let kind = if value.is_some() { "snapshot read" } else { "no snapshot" };
            world.note(kind, format_args!("gate {}", self.gate));
        }
        Ok(value)
    }

    fn connect(&self) -> Result<Box<dyn Store>, StoreError> {
        Ok(Box::new(self.clone()))
    }
}

impl AnchorFiles for Fake {
    fn read_mark(&self) -> Vec<u8> {
        self.anchor("a read", |_| 0, |machine, _| Some(machine.mark.clone())).unwrap_or_default()
    }

    fn change_mark(
        &self,
        change: &mut dyn FnMut(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<(), GateError> {
        let write = |machine: &mut Machine, fails: bool| {
            if let Some(mark) = change(&machine.mark).filter(|_| !fails) {
                machine.older_mark = std::mem::replace(&mut machine.mark, mark);
            }
            Some(())
        };
        self.anchor("the mark", |world| world.odds.anchor_fails, write)
    }

    fn read_refusals(&self) -> Result<Vec<u8>, GateError> {
        let read = |machine: &mut Machine, _| Some(machine.refusals.clone());
        self.anchor("a read", |world| world.odds.anchor_fails, read)
    }

    fn append_refusals(&self, bytes: &[u8]) -> Result<(), GateError> {
        let torn = self.stage.world.lock().pick([0, bytes.len() / 2, bytes.len()]).unwrap();
        let append = |machine: &mut Machine, fails| {
            machine.refusals.extend(if fails { &bytes[..torn] } else { bytes });
            Some(())
        };
        self.anchor("the refusals", |world| world.odds.anchor_fails, append)
    }
}

impl Clock for Fake {
    fn wall(&self) -> Millis {
        self.stage.world.lock().wall()
    }

    fn elapsed(&self) -> (Hex<8>, Millis) {
        let world = self.stage.world.lock();
        let machine = world.gates[self.gate].machine;
        let booted = world.machines[machine].booted;
        (Hex((booted * 2 + machine as u64).to_be_bytes()), world.now - booted)
    }

    fn pause(&self, length: Duration) {
        self.stage.world.lock().now += u64::try_from(length.as_millis()).unwrap();
    }
}

fn failure(world: &mut World) -> StoreError {
    if world.weather == Weather::Unreachable || (world.is_remote && world.dice.bool()) {
        StoreError::Unreachable("injected".into())
    } else {
        StoreError::Unavailable("injected".into())
    }
}
