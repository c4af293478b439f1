//! Agents, people and a worker. Each call is a task, which checks whatever it is told.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::Poll;
use std::time::Duration;

use lychgate_core::*;
use lychgate_gate::{Abandoned, GateError, Pass, Permit, Report, Wait};

use crate::cast::{AGENTS, REVOCABLE, WORKER};
use crate::run::Run;
use crate::table::{self, HOUR, MINUTE, Request, UNLUCKY};
use crate::world::{Stage, World};

const CUSTOMERS: [&str; 2] = ["c1", "c2"];

/// The target, as one call reaches it.
struct Tool {
    stage: Arc<Stage>,
    request: Request,
    /// How many refusals had returned when the call began.
    refused: usize,
    assessments: AtomicU32,
}

impl Run<'_> {
    /// Something new, or a retry: most often of what is waiting for people.
    pub fn propose_anything(&mut self, gate: usize) {
        let mut world = self.stage.world.lock();
        let held = world.ledger.model.items.values().map(|item| item.request.clone());
        let held = Vec::from_iter(held);
        let retry = match world.dice.u8(..10) {
            0 | 1 => world.pick(held),
            2 | 3 => world.pick(self.sent.iter().rev().take(6).cloned()),
            _ => None,
        };
        let request = retry.unwrap_or_else(|| request(&mut world));
        let patience = world.chance(200).then(|| world.dice.u32(1..40));
        drop(world);
        self.sent.push(request.clone());
        self.propose(gate, request, patience);
    }

    /// If it is held, the call waits for `patience` polls, and is then cancelled.
    pub fn propose(&mut self, gate: usize, request: Request, patience: Option<u32>) {
        self.world().note("proposal", format_args!("gate {gate}, {patience:?}, {request:?}"));
        let Request { target, operation, key, .. } = &request;
        let mut proposal = Intent::new(target, operation, Some(request.args()), b"");
        if let Some(key) = key {
            proposal = proposal.and_then(|intent| intent.with_key(key.as_bytes()));
        }
        let (stage, refused) = (self.stage.clone(), self.world().promises.refused.len());
        let tool = Tool { stage, request, refused, assessments: 0.into() };
        let wait = Wait::For(patience.map_or(Duration::ZERO, |_| Duration::from_millis(DAY_MS)));
        let cancelled = async move {
            pause(patience.unwrap_or_default()).await;
            Abandoned::Cancelled
        };
        self.spawn(gate, async move |gate| {
            let Pass::Agent(agent) = gate.authenticate(tool.request.agent.as_bytes()).await? else {
                unreachable!("it is an agent's token")
            };
            let reply = gate.call(&tool, &agent, proposal, wait, cancelled).await?.reply;
            let mut world = tool.stage.world.lock();
            world.check_reply(&tool.request, &reply);
            if tool.assessments.load(Ordering::Relaxed) > 1 {
                let kind = if patience.is_some() { "waited" } else { "assessed again" };
                world.note(kind, reply.decision);
            }
            Ok(())
        });
    }

    pub fn claim(&mut self, gate: usize) {
        let (stage, in_hand) = (self.stage.clone(), self.in_hand.clone());
        let refused = self.world().promises.refused.len();
        let max = self.world().dice.usize(1..4);
        self.spawn(gate, async move |gate| {
            for order in gate.claim(WORKER, max, Duration::ZERO).await? {
                stage.world.lock().check_order(&order, refused);
                in_hand.borrow_mut().push(order);
            }
            Ok(())
        });
    }

    /// On any order that was handed out, even one that has been reported on.
    pub fn report(&mut self, gate: usize) {
        let (stage, in_hand) = (self.stage.clone(), self.in_hand.clone());
        let in_hand = in_hand.borrow();
        let Some(order) = self.world().pick(in_hand.iter().rev().take(3)) else { return };
        let (id, lease, hashes) = (order.id, order.lease, order.hashes);
        let report = Report { outcome: Outcome::Done, lease, hashes, result: None };
        self.spawn(gate, async move |gate| {
            let record = gate.report_order(WORKER, id, report).await?;
            let mut world = stage.world.lock();
            assert_eq!(world.durable(record).row.about, Some(id));
            assert_eq!(world.durable(id).link.hash, hashes.decision, "it settles another order");
            world.note("order reported", id);
            Ok(())
        });
    }

    /// Some act that makes sense for the ledger as it is, or one that has been sent before.
    pub fn act_anyhow(&mut self, gate: usize) {
        if self.world().chance(80) {
            let again = self.world().pick(self.signed.iter().rev().take(4).cloned());
            return again.into_iter().for_each(|signed| self.submit(gate, signed));
        }
        let Some(act) = (0..3).find_map(|_| self.some_act()) else { return };
        let by = if let Act::Approve(_) = act { self.world().dice.u8(..2) } else { 0 };
        self.sign(gate, by, act);
    }

    pub fn sign(&mut self, gate: usize, by: u8, act: Act) {
        let mut world = self.world();
        let ledger = world.ledger.get(0).map_or(Digest::ZERO, |first| first.link.hash);
        let mut nonce = Hex(world.dice.u128(..).to_be_bytes());
        nonce.0[0] = by;
        let statement = lychgate_gate::statement(ledger, act, world.wall(), false);
        drop(world);
        let signed = self.cast.people[usize::from(by)].sign(&Statement { nonce, ..statement });
        self.signed.push(signed.unwrap());
        self.submit(gate, self.signed.last().unwrap().clone());
    }

    fn submit(&mut self, gate: usize, signed: Signed) {
        let stage = self.stage.clone();
        let refusal = match signed.act() {
            Act::Refuse(Refusal { refusal_id, .. }) => {
                let statement = serde_json::from_str(signed.text()).unwrap();
                Some((refusal_id.clone(), table::Refusal::signed(&statement)))
            }
            Act::Withdraw { refusal_id, .. } => {
                self.world().promises.withdrawn.insert(refusal_id.clone());
                None
            }
            _ => None,
        };
        self.spawn(gate, async move |gate| {
            let accepted = gate.act(signed).await?;
            let mut world = stage.world.lock();
            assert_eq!(world.durable(accepted.record.id).link, accepted.record);
            world.promises.refused.extend(refusal);
            world.note("accepted", accepted.record.id);
            Ok::<_, GateError>(())
        });
    }

    fn some_act(&self) -> Option<Act> {
        let world = &mut *self.world();
        let wall = world.wall();
        let World { dice, ledger, .. } = world;
        let model = &ledger.model;
        let item = dice.choice(model.items.keys()).map(|id| ledger.link(*id));
        Some(match dice.u8(..100) {
            _ if !model.stases.is_empty() && dice.u8(..4) > 0 => {
                Act::ExitStasis { stasis: ledger.link(*dice.choice(model.stases.keys())?) }
            }
            0..42 => {
                let (until, times) = (wall + HOUR, dice.u64(1..4));
                let terms = GrantTerms { until, times, args: [].into(), attributes: [].into() };
                let grant = (dice.u8(..3) == 0).then_some(terms);
                Act::Approve(Approval { hold: item?, witnessing: None, grant })
            }
            42..46 => Act::Reject { hold: item?, message: String::new() },
            46..58 => {
                let who = dice.choice(CUSTOMERS).filter(|_| dice.u8(..4) > 0);
                let scope = RefusalScope {
                    target: dice.choice(["tool", "billing"])?.into(),
                    operation: dice.bool().then(|| "pay".into()),
                    args: who
                        .iter()
                        .map(|c| (Source::Argument("who".into()), (*c).into()))
                        .collect(),
                };
                let until = (dice.u8(..4) == 0).then_some(wall + 5 * MINUTE);
                Act::Refuse(Refusal::own("ann", scope, until, Hex(dice.u64(..).to_be_bytes())))
            }
            58..68 => {
                let refusal_id = dice.choice(model.refusals.keys())?.clone();
                Act::Withdraw { refusal_id, channel: None }
            }
            68..78 => {
                let charter = dice.choice(&self.cast.charters)?.clone();
                Act::Ratify { replaces: Some(ledger.link(model.rules.1)), charter }
            }
            78..81 => {
                let target = dice.choice([None, Some("tool"), Some("billing")])?;
                Act::EnterStasis { target: target.map(Into::into), note: String::new() }
            }
            81..88 => {
                let decision = ledger.link(*dice.choice(model.open.keys())?);
                Act::Resolve { decision, result: Outcome::NoEffect }
            }
            88..93 => {
                let given = model.items.values().flat_map(|item| item.approvals.keys());
                Act::Revoke { id: *dice.choice(Vec::from_iter(given.chain(model.grants.keys())))? }
            }
            93..95 => Act::Revoke { id: REVOCABLE },
            // Any change of gate keys brings a snapshot.
            _ => {
                let kept = if dice.u8(..5) == 0 { 1 } else { 2 };
                Act::GateKeys { keys: self.cast.gate_keys[..kept].iter().copied().collect() }
            }
        })
    }
}

impl lychgate_gate::Surface for Tool {
    type Output = ();

    async fn observe(&self, _: &Arc<Charter>, proposal: Proposal) -> (Proposal, Option<Drift>) {
        self.assessments.fetch_add(1, Ordering::Relaxed);
        (proposal, None)
    }

    async fn perform(&self, permit: Permit) -> (Outcome, ()) {
        let (world, action) = (&self.stage.world, permit.action());
        assert_eq!(*action.intent.args(), self.request.args());
        let allow = world.lock().check_permit(action.decision, &self.request, self.refused);
        let [before, after] = [(); 2].map(|()| world.lock().pick([0, 0, 1, 4]).unwrap());
        pause(before).await;
        if permit.redeem().is_none() {
            return (Outcome::Failed, ());
        }
        world.lock().check_effect(&allow);
        pause(after).await;
        (if world.lock().chance(150) { Outcome::Unknown } else { Outcome::Done }, ())
    }
}

/// From so few that keys, actions and budgets often meet.
fn request(World { dice, .. }: &mut World) -> Request {
    let agent = AGENTS[usize::from(dice.u8(..4) == 0)].into();
    let (target, operation) = match dice.u8(..100) {
        0..34 => ("tool", "pay"),
        34..64 => ("billing", "pay"),
        64..80 => ("billing", "sync"),
        80..88 => ("tool", "wipe"),
        88..98 => ("tool", dice.choice(["mail", "mail", "audit", "idle", "absent"]).unwrap()),
        _ => return Request { agent, ..Request::default() },
    };
    let odd = [None, Some(-1), Some(UNLUCKY), Some(2_000)];
    let usual = [10, 10, 60, 100, 101, 150].map(Some);
    let amounts = if dice.u8(..8) == 0 { &odd[..] } else { &usual };
    let amount = dice.choice(amounts);
    let is_named = dice.u8(..if operation == "mail" { 2 } else { 12 }) > 0;
    Request {
        agent,
        key: (dice.u8(..3) == 0).then(|| format!("k{}", dice.u8(..24))),
        target: target.into(),
        operation: operation.into(),
        who: dice.choice(CUSTOMERS).filter(|_| is_named).map(Into::into),
        amount: *amount.unwrap(),
    }
}

fn pause(mut polls: u32) -> impl Future<Output = ()> {
    poll_fn(move |_| {
        polls.checked_sub(1).map_or(Poll::Ready(()), |left| {
            polls = left;
            Poll::Pending
        })
    })
}
