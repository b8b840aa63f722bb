//! `funtrace tui`, in tmux.

use std::fs::File;
use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use funtrace_decoder::recording::{Recording, Sample, Watcher};

use crate::support::{Run, Sandbox, Tmux, have};

const STACKS: &str = "main;render;draw;fill 50
main;render;layout 10
main;parse;lex;read_byte 25
main;parse;read_byte 5
main;idle 10
";

/// Runs `funtrace tui`, noting its pid and the terminal's modes around it.
fn browse<'a>(sandbox: &'a Sandbox, arguments: &str) -> Tmux<'a> {
    let script = format!(
        "echo 'the shell'; stty -g > modes.before
         sh -c 'echo $$ > pid; exec funtrace tui {arguments}'; code=$?
         stty -g > modes.after; echo \"exit $code\""
    );
    Tmux::start(sandbox, &script)
}

/// Waits for the exit, checks that the terminal is as it was, and returns the screen.
#[track_caller]
fn assert_restored(sandbox: &Sandbox, tmux: &Tmux, code: i32) -> String {
    let screen = tmux.shows(&format!("exit {code}\n"));
    assert!(screen.starts_with("the shell\n") && !screen.contains("Flame Graph"), "{screen}");
    assert_eq!(sandbox.read("modes.before"), sandbox.read("modes.after"));
    let flags = tmux.run("display -p #{alternate_on},#{mouse_any_flag},#{cursor_flag}");
    assert_eq!(flags, "0,0,1\n");
    screen
}

fn with_stacks() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("stacks.txt", STACKS);
    sandbox
}

#[test]
fn a_culled_function_is_listed_only_if_it_has_calls() {
    if !have("tmux") {
        return;
    }
    let sandbox = Sandbox::new();
    let rows =
        "function,self,total,calls,note,event\nwork,9,9,1,culled,time\ngone,0,0,0,culled,time\n";
    sandbox.write("report.csv", rows);
    let screen = browse(&sandbox, "report.csv").shows("work [culled]");
    assert!(!screen.contains("gone"), "{screen}");
}

#[test]
fn a_session_expands_zooms_searches_and_resizes() {
    if !have("tmux") {
        return;
    }
    let sandbox = with_stacks();
    let tmux = browse(&sandbox, "stacks.txt");
    let screen = tmux.shows("q quit");
    assert!(screen.starts_with("[Report] Flame Graph"), "{screen}");
    tmux.shows("stacks.txt  100 samples");
    tmux.shows(" 50.0%   50.0%        50              fill\n");
    tmux.hides("lex");

    tmux.press("End Up Right").shows(" 25.0%    0.0%        25          ▸ lex\n");
    tmux.press("Left").hides("lex");

    tmux.press("Tab").shows(&format!("{:60}{:30}▏idle", "▏render 60.0%", "▏parse 30.0%"));
    tmux.press("Enter").shows(&format!("\n▏parse 30.0%\n{:83}▏read_byte 5.0%\n", "▏lex 25.0%"));
    tmux.press("Escape").shows("▏render");
    tmux.press("Left Down").shows("\ndraw  total 50 (50.0%)");
    tmux.press("Right").shows("\nlayout  total 10 (10.0%)");
    tmux.press("Up").shows("\nrender  total");
    tmux.click(95, 4).shows("\nidle  total");

    tmux.press("Tab / read_b Enter").shows("/read_b: 30.0% in matches");
    tmux.shows("\nread_byte  total 25 (25.0%)");
    tmux.press("n").shows("\nread_byte  total 5 (5.0%)");
    tmux.press("c").shows(" 25.0%   25.0%        25    ▾ lex\n");
    tmux.press("Escape").hides("[Callers]");

    for tab in ["1", "2"] {
        tmux.press(tab)
            .resize(12, 1)
            .until(|screen| screen.lines().count() == 1 && screen.contains('r'));
        tmux.resize(1, 1).press("Up Down").resize(3, 40).resize(100, 24).shows("q quit");
    }
    tmux.resize(50, 12).shows(&format!("{:30}▏parse 30.0%", "▏render 60.0%"));
    tmux.resize(100, 24).press("q");
    assert_restored(&sandbox, &tmux, 0);
}

/// Writes `start` to a new pipe called `input`, and then pieces until the result is dropped.
fn feed(
    sandbox: &Sandbox,
    start: &'static str,
    piece: impl Fn(u64) -> Vec<u8> + Send + 'static,
) -> Sender<()> {
    sandbox.shell("mkfifo input").succeeds();
    let (path, (feeding, stop)) = (sandbox.path("input"), mpsc::channel());
    thread::spawn(move || {
        let mut pipe = File::create(path)?;
        pipe.write_all(start.as_bytes())?;
        for number in (0..).take_while(|_| stop.try_recv() == Err(TryRecvError::Empty)) {
            pipe.write_all(&piece(number))?;
            thread::sleep(Duration::from_millis(10));
        }
        std::io::Result::Ok(())
    });
    feeding
}

/// The input never ends, so whatever is seen is seen during the load.
#[track_caller]
fn assert_fills_in_and_quits(sandbox: &Sandbox, function: &str) {
    let tmux = browse(sandbox, "input");
    let first = tmux.shows(&format!(" {function}\n"));
    assert!(first.contains("loading"), "{first}");
    let rows = |screen: &str| screen.split_once('\n').unwrap().1.to_owned();
    tmux.until(|screen| rows(screen) != rows(&first));
    let flame = tmux.press("Tab").shows(&format!("▏{function}"));
    tmux.until(|screen| rows(screen) != rows(&flame));
    tmux.press("q");
    assert_restored(sandbox, &tmux, 0);
}

#[test]
fn text_inputs_fill_in_and_can_be_left_while_they_load() {
    if !have("tmux") {
        return;
    }
    let slice =
        |time| format!(r#"{{"ph":"X","name":"work","pid":1,"tid":1,"ts":{time},"dur":1}},"#);
    type Line = fn(u64) -> String;
    let formats: [(&str, Line); 4] = [
        ("", |_| "main;work 1\n".to_owned()),
        ("[", slice),
        ("events: Ir\nfn=work\n", |_| "1 5\n".to_owned()),
        ("function,self,total\n", |_| "work,1,1\n".to_owned()),
    ];
    for (start, line) in formats {
        let sandbox = Sandbox::new();
        let piece =
            move |number| (0..5000).map(|at| line(number * 5000 + at)).collect::<String>().into();
        let _feeding = feed(&sandbox, start, piece);
        assert_fills_in_and_quits(&sandbox, "work");
    }
}

#[test]
fn a_piped_recording_fills_in() {
    if !have("tmux") || !have("gcc") {
        return;
    }
    let (sandbox, app) = (Sandbox::new(), Sandbox::with_handmade_trace());
    let piece = move |number: u64| {
        // Each update decodes all that has come, so a steady flood would outrun a busy machine.
        thread::sleep(Duration::from_millis(10 * number));
        let calls = (number * 5000 + 1..).take(5000).map(|at| format!("+leaf {at}0 -leaf {at}5 "));
        app.handmade_snapshot(&[(7, &calls.collect::<String>())])
    };
    let _feeding = feed(&sandbox, "", piece);
    assert_fills_in_and_quits(&sandbox, "leaf");
}

#[test]
fn a_mapped_recording_is_sampled_fairly_while_it_loads() {
    if !have("gcc") {
        return;
    }
    let sandbox = Sandbox::with_handmade_trace();
    let calls: String = (1..50_000).map(|call| format!("+leaf {call}0 -leaf {call}5 ")).collect();
    let events = format!("+main 1 {calls} +step 500000 -step 2000000 -main 2000001");
    let path = sandbox.write("long.raw", sandbox.handmade_snapshot(&[(7, &events)]));

    let loader = funtrace_analysis::Loader::default();
    loader.monitor.request_partial();
    loader.load(&path).unwrap();
    let (early, progress) = (loader.monitor.take_partial().unwrap(), loader.monitor.progress());
    assert!(early.names.find("main").is_some() && early.names.find("step").is_none());
    assert_eq!((progress.samples, progress.trace_time.0), (100_002, 2_000_000_000));
    assert!(progress.fraction().unwrap() > 0.99);

    // Nearly all events are of `leaf`, but three quarters of the time is in `step`.
    let (recording, weights) = (Recording::open(&path).unwrap(), Mutex::new((0, 0)));
    let trace = |watcher: Watcher| {
        recording.watched_trace(&Default::default(), &Default::default(), watcher)
    };
    let weigh = |sample: &Sample| {
        let (step, all) = &mut *weights.lock().unwrap();
        let is_step = sample.stack.iter().any(|&id| (sample.describe)(id).name == "step");
        (*step, *all) = (*step + sample.weight.0 * u64::from(is_step), *all + sample.weight.0);
        ControlFlow::Continue(())
    };
    assert_eq!(trace(&weigh).unwrap().threads.len(), 1);
    let (step, all) = *weights.lock().unwrap();
    assert!((72..78).contains(&(step * 100 / all)), "{step} of {all}");
    assert_eq!(trace(&|_| ControlFlow::Break(())).unwrap().threads.len(), 0);
}

#[test]
fn the_default_input_is_a_recording_or_else_perf_data() {
    if !have("tmux") || !have("gcc") {
        return;
    }
    let sandbox = Sandbox::with_handmade_trace();
    assert!(sandbox.funtrace("tui").fails().contains("no funtrace.raw or perf.data"));
    sandbox.write("perf.data", STACKS);
    assert!(sandbox.funtrace("tui").fails().contains("prints perf.data"));
    sandbox.write("funtrace.raw", sandbox.read("app.raw"));
    let tmux = browse(&sandbox, "");
    tmux.shows("funtrace.raw  10 events, 4.01 ms, 1 warning");
    tmux.press("Down Down").shows("main  total 100 µs (68.0%)  self 60.0 µs (40.8%)  1 call");
    tmux.press("?").shows("between snapshots are missing");
    tmux.press("q");
    assert!(assert_restored(&sandbox, &tmux, 0).contains("raw: the calls in 1 gap"));
}

#[test]
fn stdin_is_for_keys() {
    for (input, problem) in
        [("-", "for its keys"), ("/dev/stdin", "for its keys"), ("stacks.txt", "needs a terminal")]
    {
        let error = with_stacks().funtrace("tui").arg(input).fails();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_load_error_is_printed_on_the_restored_terminal() {
    if !have("tmux") {
        return;
    }
    for (input, error) in
        [("bad.txt", "funtrace: bad.txt: line 6:"), ("absent", "funtrace: absent: No such file")]
    {
        let sandbox = Sandbox::new();
        sandbox.write("bad.txt", format!("{STACKS}main;no_count\n"));
        let screen = assert_restored(&sandbox, &browse(&sandbox, input), 2);
        assert!(screen.contains(error), "{screen}");
    }
}

#[test]
fn names_are_plain_text() {
    if !have("tmux") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("names.txt", "日本語;a\x1b[2Jb\x07 1\n");
    let tmux = browse(&sandbox, "names.txt");
    tmux.shows("▾ 日本語\n");
    tmux.shows(r" a\u{1b}[2Jb\u{7}");
    tmux.press("Tab").shows("▏日本語 100.0%\n▏a\\u{1b}[2Jb\\u{7} 100.0%\n");
}

#[test]
fn signals_and_ctrl_c_restore_the_terminal() {
    if !have("tmux") {
        return;
    }
    for (signal, code) in [("TERM", 143), ("HUP", 129), ("INT", 130), ("", 0)] {
        let sandbox = with_stacks();
        let tmux = browse(&sandbox, "stacks.txt");
        tmux.shows("fill");
        if signal.is_empty() {
            tmux.press("/ C-c");
        } else {
            sandbox.shell(&format!("kill -{signal} $(cat pid)")).succeeds();
        }
        assert_restored(&sandbox, &tmux, code);
    }
}

#[test]
fn ctrl_z_lends_the_terminal_to_the_shell() {
    if !have("tmux") {
        return;
    }
    let sandbox = with_stacks();
    let tmux = Tmux::start(&sandbox, "PS1='ready ' HISTFILE= bash --norc -i");
    tmux.shows("ready");
    tmux.press("funtrace Space tui Space stacks.txt Enter").shows("fill");
    assert!(!tmux.press("C-z").shows("Stopped").contains("fill"));
    tmux.press("fg Enter").shows("fill");
    tmux.press("Tab").shows("▏fill");
}
