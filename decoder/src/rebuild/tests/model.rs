//! A machine that plays a random program, logs what the runtime would, and knows the true tree.

use funtrace_format::event::EventKind;
use proptest::prelude::*;

use super::{callee, print, rebuild};
use crate::rebuild::{CallSink, CulledFunctions, Rebuilder, Step};
use crate::trace::{Call, FunctionId, Nanos, Notes};

const MAIN_STACK: u64 = 0x7000_0000_0000;
/// Far below the main stack, near below it, and above it.
const SIGNAL_STACKS: [u64; 3] = [0x1000_0000, MAIN_STACK - (64 << 20), MAIN_STACK + (1 << 18)];
/// Functions from here on have no hooks.
const UNTRACED: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hooks {
    OutsideFrames,
    /// They run in inlined functions, and while unwinding.
    Gcc,
    Clang,
}

#[derive(Clone, Debug)]
enum Action {
    Call { function: u32, frame_size: u64 },
    Inline { function: u32 },
    Signal { function: u32, stack: usize },
    Return,
    Jump { levels: usize },
    Throw { levels: usize, has_destructors: bool },
}

fn action() -> impl Strategy<Value = Action> {
    let (function, frame_size) = (1..UNTRACED + 2, prop_oneof![4 => 0..6u64, 1 => 0..9000u64]);
    prop_oneof![
        8 => (function.clone(), frame_size)
            .prop_map(|(function, size)| Action::Call { function, frame_size: size * 16 }),
        2 => (1..UNTRACED).prop_map(|function| Action::Inline { function }),
        1 => (function, 0..SIGNAL_STACKS.len())
            .prop_map(|(function, stack)| Action::Signal { function, stack }),
        5 => Just(Action::Return),
        1 => (0..6usize).prop_map(|levels| Action::Jump { levels }),
        1 => (0..6usize, any::<bool>())
            .prop_map(|(levels, has_destructors)| Action::Throw { levels, has_destructors }),
    ]
}

#[derive(Clone, Copy)]
struct Frame {
    function: u32,
    /// The stack pointer on entry, and in the body.
    entry: u64,
    body: u64,
    is_inlined: bool,
    is_handler: bool,
    /// Its place among the true calls.
    call: Option<usize>,
}

struct TrueCall {
    call: Call,
    parent: Option<usize>,
    logged_its_return: bool,
}

struct Machine {
    hooks: Hooks,
    /// The first is untraced, and never returns.
    frames: Vec<Frame>,
    steps: Vec<Step>,
    truth: Vec<TrueCall>,
}

impl Machine {
    fn play(hooks: Hooks, actions: &[Action]) -> Machine {
        let (function, entry, body) = (UNTRACED, MAIN_STACK + 8, MAIN_STACK);
        let root =
            Frame { function, entry, body, is_inlined: false, is_handler: false, call: None };
        let mut machine = Machine { hooks, frames: vec![root], steps: vec![], truth: vec![] };
        for action in actions {
            machine.act(action);
        }
        machine.abandon(1, machine.now(), Notes::RUNNING);
        machine
    }

    fn now(&self) -> Nanos {
        Nanos(100 * (self.steps.len() as u64 + 1))
    }

    fn log(&mut self, kind: EventKind, function: u32, stack: u64) -> Nanos {
        let time = self.now();
        self.steps.push(Step { kind, callee: callee(function), stack, time });
        time
    }

    fn top(&self) -> Frame {
        self.frames[self.frames.len() - 1]
    }

    /// The depth of the function whose frame the one at `depth` uses.
    fn host(&self, depth: usize) -> usize {
        self.frames[..=depth].iter().rposition(|frame| !frame.is_inlined).unwrap_or(0)
    }

    fn act(&mut self, action: &Action) {
        let top = self.frames.len() - 1;
        match *action {
            Action::Call { function, frame_size } => {
                self.call(function, self.top().body, frame_size)
            }
            // No function is inlined into itself where it calls `setjmp`.
            Action::Inline { function } if self.frames[self.host(top)].function == function => {}
            Action::Inline { function } if self.hooks == Hooks::Gcc => {
                self.enter(Frame { function, is_inlined: true, is_handler: false, ..self.top() });
            }
            Action::Signal { function, stack } if !self.frames.iter().any(|f| f.is_handler) => {
                self.call(function, SIGNAL_STACKS[stack], 0);
                self.frames[top + 1].is_handler = true;
            }
            Action::Return if top > 0 => self.leave(Notes::empty()),
            Action::Jump { levels } => {
                let target = self.host(top.saturating_sub(levels));
                let Frame { function, body, .. } = self.frames[target];
                self.log(EventKind::Departure, 0, self.top().body);
                let time = self.log(EventKind::Jump, function, body);
                self.abandon(target + 1, time, Notes::JUMPED_OVER);
            }
            Action::Throw { levels, has_destructors } => {
                self.throw(top.saturating_sub(levels), has_destructors);
            }
            _ => {}
        }
    }

    fn call(&mut self, function: u32, stack: u64, frame_size: u64) {
        let (entry, body) = (stack - 8, stack - 16 - frame_size);
        self.enter(Frame {
            function,
            entry,
            body,
            is_inlined: false,
            is_handler: false,
            call: None,
        });
    }

    fn hook(&mut self, frame: Frame, [outside, inside]: [EventKind; 2]) -> Nanos {
        match self.hooks {
            Hooks::OutsideFrames => self.log(outside, frame.function, frame.entry),
            Hooks::Gcc | Hooks::Clang => self.log(inside, frame.function, frame.body),
        }
    }

    fn enter(&mut self, frame: Frame) {
        let call = (frame.function < UNTRACED).then(|| {
            let start = self.hook(frame, [EventKind::Enter, EventKind::EnterInFrame]);
            let parent = self.frames.iter().rev().find_map(|frame| frame.call);
            let call = Call::new(callee(frame.function).id, start, start);
            self.truth.push(TrueCall { call, parent, logged_its_return: false });
            self.truth.len() - 1
        });
        self.frames.push(Frame { call, ..frame });
    }

    fn leave(&mut self, notes: Notes) {
        let mut time = self.now();
        if let Some(call) = self.top().call {
            time = self.hook(self.top(), [EventKind::Return, EventKind::ReturnInFrame]);
            self.truth[call].logged_its_return = true;
        }
        self.abandon(self.frames.len() - 1, time, notes);
    }

    fn abandon(&mut self, depth: usize, time: Nanos, notes: Notes) {
        for call in self.frames.drain(depth..).filter_map(|frame| frame.call) {
            self.truth[call].call.end = time;
            self.truth[call].call.add_notes(notes);
        }
    }

    fn throw(&mut self, catcher: usize, has_destructors: bool) {
        let mut landed_in = None;
        for depth in (catcher..self.frames.len()).rev() {
            let Frame { function, body, call, .. } = self.frames[depth];
            let has_exit_hook = self.hooks == Hooks::Gcc && call.is_some();
            if depth > catcher && !has_exit_hook && !has_destructors {
                continue;
            }
            if landed_in.replace(self.host(depth)) != landed_in {
                self.log(EventKind::Departure, 0, self.top().body - 1600);
                let time = self.log(EventKind::Unwind, 0, body);
                self.abandon(depth + 1, time, Notes::UNWOUND);
            }
            if depth == catcher {
                self.log(EventKind::Catch, function, body);
                return;
            }
            if has_destructors {
                self.call(1, body, 32);
                self.leave(Notes::empty());
            }
            if has_exit_hook {
                self.leave(Notes::UNWOUND);
            }
        }
    }

    /// The calls that have an event of their own at or after `oldest`.
    fn truth_since(&self, oldest: Nanos) -> Vec<Call> {
        let (mut calls, mut depths) = (Vec::new(), Vec::new());
        for &TrueCall { mut call, parent, logged_its_return } in &self.truth {
            let depth = parent.map_or(0, |parent| depths[parent]);
            let is_seen = call.start >= oldest || (logged_its_return && call.end >= oldest);
            depths.push(depth + u32::from(is_seen));
            if call.start < oldest {
                call = Call::new(call.function, oldest, call.end.max(oldest + Nanos(1)));
                call.add_notes(Notes::ENTRY_LOST);
            }
            call.set_depth(depth);
            calls.extend(is_seen.then_some(call));
        }
        calls
    }
}

/// Remembers nothing of a call until it has ended.
#[derive(Default)]
struct FinishedCalls(Vec<Call>);

impl CallSink for FinishedCalls {
    type Handle = Call;

    fn begin(&mut self, function: FunctionId, start: Nanos, depth: usize) -> Call {
        let mut call = Call::new(function, start, start);
        call.set_depth(depth as u32);
        call
    }

    fn end(&mut self, call: &mut Call, end: Nanos, _notes: Notes) {
        call.end = end;
        self.0.push(*call);
    }

    fn resume(&mut self, call: Call, _function: FunctionId, _start: Nanos) -> Call {
        call
    }

    fn add_unentered(&mut self, call: Call) {
        self.0.push(call);
    }
}

fn any_step() -> impl Strategy<Value = Step> {
    let stack = prop_oneof![0..40u64, (0..40u64).prop_map(|n| n << 15), any::<u64>()];
    (0..13u64, 0..4u32, stack, 0..300u64).prop_map(|(kind, function, stack, time)| {
        let (kind, stack) = (EventKind::from_number(kind), stack.saturating_mul(8));
        Step { kind, callee: callee(function), stack, time: Nanos(time) }
    })
}

proptest! {
    #![proptest_config(crate::seeded::cases(2000))]

    #[test]
    fn a_program_cut_anywhere_gives_its_true_tree(
        hooks in prop::sample::select(&[Hooks::OutsideFrames, Hooks::Gcc, Hooks::Clang][..]),
        actions in prop::collection::vec(action(), 1..80),
        cut in any::<prop::sample::Index>(),
    ) {
        let machine = Machine::play(hooks, &actions);
        let name = |id: FunctionId| format!("f{}", id.0);
        for cut in [0, cut.index(machine.steps.len() + 1)] {
            let kept = &machine.steps[cut..];
            let oldest = kept.first().map_or(machine.now(), |step| step.time);
            let mut actual = print(&rebuild(kept, &CulledFunctions::default(), machine.now()), name);
            // A handler on a stack of its own cannot be told from a fiber.
            if actions.iter().any(|action| matches!(action, Action::Signal { .. })) {
                actual = actual.replace(", caller guessed", "");
            }
            let truth = print(&machine.truth_since(oldest), name);
            prop_assert!(actual == truth, "from {oldest:?}:\n{actual}\nthe truth:\n{truth}");
        }
    }

    #[test]
    fn a_sink_gets_each_call_by_the_event_that_ends_it(
        hooks in prop::sample::select(&[Hooks::OutsideFrames, Hooks::Gcc, Hooks::Clang][..]),
        actions in prop::collection::vec(action(), 1..80),
    ) {
        let machine = Machine::play(hooks, &actions);
        let truth = machine.truth_since(Nanos(0));
        let without_notes = |call: &Call| (call.function, call.start, call.end, call.depth());
        let culled = CulledFunctions::default();
        let mut rebuilder = Rebuilder::with_sink(&culled, callee(0), FinishedCalls::default());
        for step in &machine.steps {
            rebuilder.step(step);
            let finished = std::mem::take(&mut rebuilder.sink().0);
            let actual: Vec<_> = finished.iter().map(without_notes).collect();
            let ended = truth.iter().filter(|call| call.end == step.time);
            prop_assert_eq!(actual, ended.map(without_notes).collect::<Vec<_>>());
        }
        let running = truth.iter().filter(|call| call.notes().contains(Notes::RUNNING));
        let running = running.count();
        prop_assert_eq!(rebuilder.open_functions().count(), running);
        // Frames that a long jump left are kept too, in case they were another fiber's.
        prop_assert!(rebuilder.unfinished_calls().count() >= running);
    }

    #[test]
    fn any_events_give_calls_that_nest(steps in prop::collection::vec(any_step(), 0..60)) {
        let culled = [(callee(1).id, Nanos(100)..Nanos(200))].into_iter().collect();
        let mut open: Vec<Call> = Vec::new();
        for call in rebuild(&steps, &culled, Nanos(300)) {
            let depth = call.depth() as usize;
            prop_assert!(depth <= open.len() && call.start < call.end);
            prop_assert!(open.get(depth).is_none_or(|sibling| sibling.end <= call.start));
            open.truncate(depth);
            prop_assert!(open.last().is_none_or(|up| up.start <= call.start && call.end <= up.end));
            open.push(call);
        }
    }
}
