//! A panic on a thread is caught, and runs a destructor on its way.

use std::hint::black_box;
use std::{panic, thread};

struct Guard;

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        black_box(());
    }
}

#[inline(never)]
fn fail(request: u32) -> u32 {
    assert!(black_box(request) != 1);
    request
}

#[inline(never)]
fn parse(request: u32) -> u32 {
    black_box(fail(request))
}

#[inline(never)]
fn handle(request: u32) -> u32 {
    let _guard = Guard;
    black_box(parse(request))
}

#[inline(never)]
fn recover() -> u32 {
    black_box(40)
}

#[inline(never)]
fn serve() -> u32 {
    (0..3).map(|request| panic::catch_unwind(|| handle(request)).unwrap_or_else(|_| recover())).sum()
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    println!("{}", thread::spawn(serve).join().unwrap());
}
