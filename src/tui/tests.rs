//! The browser's behaviour, without a terminal.

use funtrace_analysis::profile::{Frame, Thread};
use funtrace_analysis::{CallTree, Profile};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{
    Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Rect;

use super::app::App;
use super::outline::Outline;

/// A line is `event thread outer;inner count`. `name:N` is called at line N.
fn tree(lines: &str) -> CallTree {
    let mut profile = Profile::default();
    for line in lines.lines() {
        let [event, thread, stack, count] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let event = profile.add_event(event);
        let thread = profile.add_thread(Thread { name: thread.to_owned(), tid: None });
        let node = stack.split(';').fold(None, |parent, name| {
            let (name, line) = name.split_once(':').unwrap_or((name, "0"));
            let (function, line) = (profile.names.intern(name), line.parse().unwrap());
            let frame = profile.add_frame(Frame { function, line, ..Frame::default() });
            Some(profile.add_node(thread, parent, frame))
        });
        profile.add_cost(node.unwrap(), event, count.parse::<u64>().unwrap().into());
    }
    CallTree::new(profile)
}

const PROFILE: &str = "misses ui main;draw 4
    cycles ui main;parse:1;read 10
    cycles ui main;parse:2;read 10
    cycles ui main;draw;fill 30
    cycles io loop;read 40
    cycles io loop;loop;read 10";

fn app(lines: &str) -> App {
    let mut app = App::new("input", true);
    app.show(tree(lines));
    app
}

/// Arrows and the symbols for Enter, Escape and Tab stand for those keys.
fn press(app: &mut App, keys: &str) {
    for key in keys.chars() {
        let code = match key {
            '↑' => KeyCode::Up,
            '↓' => KeyCode::Down,
            '←' => KeyCode::Left,
            '→' => KeyCode::Right,
            '⏎' => KeyCode::Enter,
            '⎋' => KeyCode::Esc,
            '⇥' => KeyCode::Tab,
            letter => KeyCode::Char(letter),
        };
        app.handle(Event::Key(code.into()));
    }
}

fn screen(app: &mut App, width: u16, height: u16) -> Vec<String> {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    app.draw(&mut buffer);
    let line = |y| (0..width).map(|x| buffer[(x, y)].symbol()).collect::<String>();
    (0..height).map(|y| line(y).trim_end().to_owned()).collect()
}

/// The lines between the header and the status line, each after a line break.
fn body(app: &mut App, width: u16) -> String {
    let lines = &screen(app, width, 20)[1..18];
    lines.iter().filter(|line| !line.is_empty()).flat_map(|line| ["\n", line]).collect()
}

fn selected(app: &App) -> String {
    let view = app.focus();
    let path = view.outline.path(view.cursor).into_iter().map(|id| view.outline.label(id));
    path.collect::<Vec<_>>().join(" ")
}

#[test]
fn events_keep_their_order_and_all_else_is_largest_first() {
    let mut app = app(PROFILE);
    press(&mut app, "G→↓↓⏎↓→");
    let expected = "
total%   self%     total  event, thread and calls
100.0%                 4  ▾ misses
100.0%                 4    ▾ ui
100.0%    0.0%         4      ▾ main
100.0%  100.0%         4          draw
100.0%               100  ▾ cycles
 50.0%                50    ▸ ui
 50.0%                50    ▾ io
 50.0%    0.0%        50      ▾ loop
 40.0%   40.0%        40          read
 10.0%    0.0%        10        ▸ loop";
    assert_eq!(body(&mut app, 60), expected);
}

#[test]
fn an_update_keeps_the_cursor_and_what_is_open() {
    let mut app = app("n t a;x 5\nn t b;y 3\nn t c;z 1");
    press(&mut app, "↓↓←↓→↓");
    app.show(tree("n t new;w 40\nn t c;z 30\nn t b;y 20\nn t a;x 10"));
    let expected = "
total%  event, thread and calls
100.0%  ▾ n
100.0%    ▾ t
 40.0%      ▸ new
 30.0%      ▸ c
 20.0%      ▾ b
 20.0%          y
 10.0%      ▸ a";
    assert_eq!(body(&mut app, 40), expected);
    assert_eq!(selected(&app), "n t b y");

    app.show(tree("n t b;other 1"));
    assert_eq!(selected(&app), "n t b");
}

#[test]
fn an_untouched_tree_follows_the_hottest_path() {
    let mut app = app("n t a;x 5\nn t b;y 3");
    app.show(tree("n t a;x 5\nn t b;y 30"));
    let body = body(&mut app, 40);
    assert!(body.contains("▾ b") && body.contains("▸ a"), "{body}");
}

#[test]
fn the_flame_graph_moves_and_zooms() {
    let mut app = app(PROFILE);
    press(&mut app, "⇥→↓↓↓→");
    assert_eq!(selected(&app), "cycles ui main parse");
    let whole = "
▏cycles 100.0%
▏ui 50.0%           ▏io 50.0%
▏main 50.0%         ▏loop 50.0%
▏draw 30.0% ▏parse  ▏read 40.0%     ▏lo…
▏fill 30.0% ▏read                   ▏re…";
    assert_eq!(body(&mut app, 40), whole);
    press(&mut app, "⏎↑↓");
    assert_eq!(selected(&app), "cycles ui main parse");
    let zoomed = "\n▏cycles 100.0%\n▏ui 50.0%\n▏main 50.0%\n▏parse 20.0%\n▏read 20.0%";
    assert_eq!(body(&mut app, 40), zoomed);
    press(&mut app, "⎋");
    assert_eq!(body(&mut app, 40), whole);
}

#[test]
fn search_visits_each_match_once_from_the_largest() {
    let mut app = app(PROFILE);
    press(&mut app, "G/rea⏎");
    let mut visited = Vec::new();
    for key in ["n", "n", "n", "N", ""] {
        visited.push(selected(&app));
        press(&mut app, key);
    }
    let [first, second, third] =
        ["cycles io loop read", "cycles ui main parse read", "cycles io loop loop read"];
    assert_eq!(visited, [first, second, third, first, third]);
    assert!(screen(&mut app, 80, 20)[19].starts_with("/rea: 70.0% in matches"));
    press(&mut app, "/REA⏎");
    assert!(screen(&mut app, 80, 20)[19].starts_with("/REA: no match"));
}

#[test]
fn callers_span_threads_and_count_recursion_once() {
    let mut app = app(PROFILE);
    press(&mut app, "G/read⏎c");
    let expected = "
total%  function, and under it its callers
 70.0%  ▾ read
 50.0%    ▾ loop
 10.0%        loop
 20.0%    ▸ parse";
    assert_eq!(body(&mut app, 46), expected);
    press(&mut app, "↓c");
    assert!(body(&mut app, 46).ends_with("callers\n 50.0%    loop"));
    press(&mut app, "⎋⎋");
    assert_eq!(selected(&app), "cycles io loop read");
}

#[test]
fn threads_merge_and_part_around_the_cursor() {
    let mut app = app("n one run;a 5\nn two run;a 3\nn two run;b 2");
    press(&mut app, "/b⏎t");
    let expected = "
total%  event, thread and calls
100.0%  ▾ n
100.0%    ▾ all threads
100.0%      ▾ run
 80.0%          a
 20.0%          b";
    assert_eq!(body(&mut app, 40), expected);
    assert_eq!(selected(&app), "n all threads run b");
    press(&mut app, "t");
    assert_eq!(selected(&app), "n two run b");
}

#[test]
fn the_end_of_a_very_deep_stack_can_be_read() {
    let mut app = app(&format!("n t {}bottom 1", "recurse;".repeat(20_000)));
    press(&mut app, "G");
    assert!(body(&mut app, 80).ends_with(" bottom"));
    press(&mut app, "⇥");
    assert!(body(&mut app, 80).ends_with("▏bottom 100.0%"));
}

#[test]
fn any_keys_in_any_window_leave_the_cursor_on_an_item() {
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    let keys: Vec<char> = "↑↓↓↓↓←→→⏎⏎⎋⇥/nNctexgG?r名".chars().collect();
    let profiles = [
        PROFILE,
        "",
        "cycles ui 名前;\u{1b}[2J;main 0",
        "cycles io loop;read 1\ncycles io loop;r 9999",
    ];
    let mut app = app(PROFILE);
    for _ in 0..10_000 {
        let (column, row, modifiers) = (below(50) as u16, below(12) as u16, KeyModifiers::NONE);
        let kind = MouseEventKind::Down(MouseButton::Left);
        match below(40) {
            0 => _ = app.show(tree(profiles[below(profiles.len())])),
            1..4 => _ = app.handle(Event::Mouse(MouseEvent { kind, column, row, modifiers })),
            _ => press(&mut app, &keys[below(keys.len())].to_string()),
        }
        screen(&mut app, below(50) as u16, below(12) as u16);
        let (outline, cursor) = (&mut app.report.outline, app.report.cursor);
        assert_eq!(outline.nearest_existing(cursor), cursor);
        assert_eq!(cursor == Outline::ROOT, outline.children(Outline::ROOT).is_empty());
    }
}
