//! One seed: rounds of calls, steps and accidents, and then a recovery that must be complete.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

use lychgate_core::{Act, Signed};
use lychgate_gate::{Archive, Gate, GateError, Order};
use lychgate_verify::{Finding, verify};
use miette::Diagnostic;
use parking_lot::MutexGuard;

use crate::cast::{AGENTS, Cast};
use crate::fakes::Fake;
use crate::table::{DAY, HOUR, MINUTE, Request};
use crate::world::{GATES, Ledger, MACHINES, Odds, Stage, Weather, World};

/// Most runs are short, since many short ones find more than a few long ones.
const ROUNDS: [u32; 8] = [6, 8, 8, 10, 10, 12, 16, 36];

pub struct Run<'a> {
    pub cast: &'a Cast,
    pub stage: Arc<Stage>,
    /// What may be sent again.
    pub sent: Vec<Request>,
    pub signed: Vec<Signed>,
    pub in_hand: Rc<RefCell<Vec<Order>>>,
    gates: [Option<Gate>; GATES],
    /// Each with the gate in whose process it runs.
    tasks: Vec<(usize, Task)>,
    backups: Vec<Ledger>,
    /// How many more rounds the weather lasts.
    spell: u32,
}

type Task = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Clone, Copy)]
enum Accident {
    Crash,
    PowerCut,
    Restore,
    Jump,
    Spell,
}

impl<'a> Run<'a> {
    pub fn new(cast: &'a Cast, seed: u64) -> Self {
        let world = World::new(seed, cast.ledger.clone()).into();
        let stage = Stage { world, sequencers: Default::default() }.into();
        let (sent, signed, in_hand, gates, tasks, backups, spell) = Default::default();
        Self { cast, stage, sent, signed, in_hand, gates, tasks, backups, spell }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.stage.world.lock()
    }

    pub fn play(&mut self) {
        let (gates, accidents) = self.set_scene();
        let rounds = self.world().pick(ROUNDS).unwrap();
        for _ in 0..rounds {
            self.pass_time();
            if self.world().chance(300) {
                let accident = self.world().pick(&accidents).copied();
                accident.into_iter().for_each(|accident| self.suffer(accident, gates));
            }
            if self.world().chance(250) {
                let backup = self.world().ledger.clone();
                self.backups.push(backup);
            }
            self.round(gates);
        }
        self.recover(gates);
        self.verify();
    }

    /// Starts a gate that is not running. That too may fail.
    pub fn start(&mut self, gate: usize) {
        self.bury();
        if self.gates[gate].is_some() {
            return;
        }
        let (fake, machine) = (self.fake(gate), self.world().gates[gate].machine);
        self.world().gates[gate].is_alive = true;
        let (store, anchor) = (Box::new(fake.clone()), Box::new(fake.clone()));
        match Gate::open_stepped(store, self.cast.keyring(machine), anchor, Arc::new(fake)) {
            Ok((handle, sequencer)) => {
                self.gates[gate] = Some(handle);
                *self.stage.sequencers[gate].lock() = Some(sequencer);
                self.world().note("start", format_args!("gate {gate}"));
            }
            Err(_) => self.world().kill(gate, "start fails"),
        }
    }

    /// Begins a call at a gate, if that is running.
    pub fn spawn(
        &mut self,
        gate: usize,
        call: impl AsyncFnOnce(Gate) -> Result<(), GateError> + 'static,
    ) {
        let (Some(handle), stage) = (self.gates[gate].clone(), self.stage.clone()) else { return };
        let task = async move {
            if let Err(error) = call(handle).await {
                let kind = format!("error {}", error.code().unwrap());
                assert_ne!(kind, "error ledger-damaged", "{error}");
                stage.world.lock().note(&kind, format_args!("gate {gate}, {error}"));
            }
        };
        self.tasks.push((gate, Box::pin(task)));
    }

    /// For when nothing fails, and no call waits for a person.
    pub fn finish_tasks(&mut self) {
        for _ in 0..20 {
            self.poll(1_000);
            let Some((gate, _)) = self.tasks.first() else { return };
            self.stage.step(*gate);
        }
        panic!("a call never ends");
    }

    /// Each seed has only some kinds of trouble, so that no kind always hides the others.
    fn set_scene(&mut self) -> (usize, Vec<Accident>) {
        let world = &mut *self.world();
        let mut odds = |among: [u32; 3]| world.pick(among).unwrap();
        world.odds = Odds {
            read_fails: odds([0, 0, 15]),
            write_fails: odds([0, 60, 200]),
            anchor_fails: odds([0, 0, 100]),
            overtaken: odds([0, 40, 150]),
        };
        world.is_remote = world.dice.bool();
        (1..GATES).for_each(|gate| world.gates[gate].machine = world.dice.usize(..MACHINES));
        if world.chance(200) {
            world.ledger.values.retain(|name, _| !name.contains("snapshot"));
        }
        if world.odds.read_fails + world.odds.write_fails > 0 {
            world.promises.causes.insert("write_failure");
        }
        use Accident::*;
        let mut accidents = vec![Crash, Crash, Crash, PowerCut, Restore, Restore, Jump, Spell];
        accidents.retain(|_| world.dice.bool());
        let machines = world.gates.each_ref().map(|gate| gate.machine);
        world.note(
            if world.is_remote { "remote store" } else { "local store" },
            format!("{machines:?}"),
        );
        (world.pick([1, 2, 2, 3, 3]).unwrap(), accidents)
    }

    fn round(&mut self, gates: usize) {
        let (mut gate, calls) = (0, self.world().dice.u8(1..6));
        for call in 0..calls {
            if call == 0 || self.world().chance(300) {
                gate = self.world().dice.usize(..gates);
                self.start(gate);
            }
            let kind = self.world().dice.u8(..100);
            match kind {
                0..56 => self.propose_anything(gate),
                56..84 => self.act_anyhow(gate),
                84..94 => self.claim(gate),
                _ => self.report(gate),
            }
        }
        for _ in 0..2 {
            self.poll(850);
            self.stage.step(gate);
            gate = self.world().dice.usize(..gates);
        }
        self.poll(850);
    }

    /// Lets each task go on, with these odds.
    fn poll(&mut self, odds: u32) {
        let (stage, mut context) = (&self.stage, Context::from_waker(Waker::noop()));
        self.tasks.retain_mut(|(gate, task)| {
            let mut world = stage.world.lock();
            let is_due = world.gates[*gate].is_alive && world.chance(odds);
            drop(world);
            !is_due || task.as_mut().poll(&mut context).is_pending()
        });
    }

    fn pass_time(&mut self) {
        let mut world = self.stage.world.lock();
        self.spell = self.spell.saturating_sub(1);
        if self.spell == 0 {
            world.weather = Weather::Fine;
        }
        world.now += match world.dice.u8(..100) {
            _ if self.spell > 0 => 10_000,
            0..50 => world.dice.u64(..50),
            50..76 => world.dice.u64(..2_000),
            76..82 => 5_000,
            82..94 => world.pick([MINUTE - 1, MINUTE, 70_000, 5 * MINUTE]).unwrap(),
            94..99 => world.pick([40 * MINUTE, HOUR, 2 * HOUR]).unwrap(),
            _ => DAY,
        };
    }

    fn suffer(&mut self, accident: Accident, gates: usize) {
        match accident {
            Accident::Crash => {
                let mut world = self.world();
                let (gate, fuse) = (world.dice.usize(..gates), world.dice.u32(..16));
                world.gates[gate].fuse = Some(fuse);
                if world.chance(200) {
                    world.kill(gate, "crash between steps");
                }
            }
            Accident::PowerCut => self.cut_power(),
            Accident::Restore => self.restore(),
            Accident::Jump => {
                let mut world = self.world();
                let step = world.pick([MINUTE / 10, HOUR, DAY]).unwrap().cast_signed();
                let is_forward = world.dice.bool();
                world.skew += if is_forward { step } else { -step };
                world.promises.causes.extend((step > 10_000).then_some("clock"));
                world.note(if is_forward { "clock forward" } else { "clock back" }, step);
            }
            Accident::Spell => {
                let mut world = self.stage.world.lock();
                let kinds = [Weather::Full, Weather::Failing, Weather::Unreachable];
                let weather = world.pick(kinds).unwrap();
                (world.weather, self.spell) = (weather, world.dice.u32(1..8));
                world.promises.causes.insert("write_failure");
                world.note("weather", format_args!("{weather:?}"));
            }
        }
    }

    /// Everything stops. What was not synced is lost: the last commits, and perhaps a mark.
    fn cut_power(&mut self) {
        let world = &mut *self.world();
        (0..GATES).for_each(|gate| world.kill(gate, "power cut"));
        if let Some(synced) = world.synced.take() {
            // A gate may have read what is gone, and kept its checkpoint.
            world.promises.causes.insert("restored");
            world.ledger = synced;
        }
        world.now += MINUTE;
        for (machine, anchored) in world.machines.iter_mut().zip(&mut world.promises.anchored) {
            machine.booted = world.now;
            match world.dice.u8(..6) {
                0 => (machine.mark, *anchored) = (Vec::new(), None),
                1 => (machine.mark, *anchored) = (machine.older_mark.clone(), None),
                _ => anchored.iter_mut().for_each(|anchored| anchored.keeps_time = false),
            }
        }
    }

    /// With the gates stopped, as the docs say, or under them, as when a standby takes over.
    fn restore(&mut self) {
        let Some(backup) = self.world().pick(&self.backups).cloned() else { return };
        // Whatever has been answered is heard first, since ids are about to be used again.
        self.poll(1_000);
        self.tasks.clear();
        let mut world = self.world();
        let is_live = world.dice.bool();
        if !is_live {
            (0..GATES).for_each(|gate| world.kill(gate, "stop"));
        }
        world.note(if is_live { "restore under gates" } else { "restore" }, backup.rows.len());
        (world.ledger, world.synced) = (backup, None);
        world.promises.refused.clear();
        world.promises.causes.insert("restored");
        world
            .promises
            .anchored
            .iter_mut()
            .flatten()
            .for_each(|anchored| anchored.keeps_time = false);
    }

    /// Once nothing fails, every gate starts, a ratifier can end each stasis, and work goes on.
    fn recover(&mut self, gates: usize) {
        self.poll(1_000);
        self.tasks.clear();
        let mut world = self.world();
        (world.odds, world.weather) = Default::default();
        world.gates.iter_mut().for_each(|gate| gate.fuse = None);
        drop(world);
        for gate in 0..gates {
            self.start(gate);
            assert!(self.gates[gate].is_some(), "gate {gate} cannot start");
            self.spawn(gate, async |gate| gate.catch_up().await);
            self.finish_tasks();
        }
        // Twice, since a gate whose last commit was lost may doubt the clock once more.
        (0..2).for_each(|_| self.end_stases());
        let [agent, target, operation, who] = [AGENTS[0], "tool", "mail", "last"].map(String::from);
        let last = Request { agent, key: None, target, operation, who: Some(who), amount: Some(1) };
        self.propose(0, last.clone(), None);
        self.finish_tasks();
        let world = self.world();
        let kept = world.ledger.rows.iter().find(|kept| kept.request.as_ref() == Some(&last));
        assert_eq!(kept.map(|kept| &*kept.words), Some("allow:policy"), "work does not go on");
    }

    fn end_stases(&mut self) {
        // The clock's comes first: until then the ledger's time is not the signer's.
        let mut stases = Vec::from_iter(self.world().ledger.model.stases.clone());
        stases.sort_by_key(|(_, (_, cause))| cause != "clock");
        for (id, _) in stases {
            let stasis = self.world().ledger.link(id);
            self.sign(0, 0, Act::ExitStasis { stasis });
            self.finish_tasks();
        }
    }

    fn verify(&self) {
        let mut export = Vec::new();
        Archive::new(Box::new(self.fake(0))).export((None, None), &[], &mut export).unwrap();
        let root = self.world().ledger.link(0).hash;
        let report = verify(&export[..], &lychgate_verify::Request::new(root)).unwrap();
        let mut world = self.world();
        let decisions = world.ledger.rows.iter().filter(|kept| kept.words.contains(':')).count();
        assert_eq!(report.result, Finding::Supported, "{report:?}");
        assert_eq!(report.decisions, decisions as u64);
        // Each read and write has thrown the dice, so this differs if any of those did.
        let throw = world.dice.u64(..);
        world.note("verified", format_args!("{} records, {throw}", report.records));
    }

    /// Drops all that was in the memory of processes that have died.
    fn bury(&mut self) {
        for gate in 0..GATES {
            if !self.world().gates[gate].is_alive {
                self.tasks.retain(|(host, _)| *host != gate);
                (self.gates[gate], *self.stage.sequencers[gate].lock()) = (None, None);
            }
        }
    }

    fn fake(&self, gate: usize) -> Fake {
        Fake { stage: self.stage.clone(), gate }
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        // Each holds the stage that holds it.
        self.stage.sequencers.iter().for_each(|sequencer| *sequencer.lock() = None);
    }
}
