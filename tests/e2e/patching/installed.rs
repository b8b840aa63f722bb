//! The system's own programs give the same results with every function patched, libc's too.

use crate::support::{Run, Sandbox, calls, have, repository_file};

/// `arguments` are for a shell.
#[track_caller]
fn runs_like_alone(program: &str, arguments: &str) {
    if !have(program) {
        return;
    }
    let sandbox = Sandbox::new();
    let alone = sandbox.shell(&format!("{program} {arguments} 2>&1")).succeeds();
    assert!(!alone.stdout.is_empty());
    let patched = "funtrace run --patch=. --cull off sh -c 'exec \"$@\" 2>&1' sh";
    let patched = sandbox.shell(&format!("{patched} {program} {arguments}")).succeeds();
    assert_eq!(patched.stdout, alone.stdout);
    assert!(calls(&sandbox.trace()).count() > 10_000, "{}", patched.stderr);
}

#[test]
fn python() {
    let script = r#"
import decimal, json, re, threading, zlib
def work(n):
    try: raise KeyError(n)
    except KeyError as error: found[n] = re.sub(r"(\d)", r"<\1>", json.dumps({"n": error.args}))
found = {}
threads = [threading.Thread(target=work, args=(n,)) for n in range(20)]
[thread.start() for thread in threads]; [thread.join() for thread in threads]
print(sorted(found.items()), zlib.compress(b"ab" * 999), decimal.Decimal(2).sqrt(), "%g" % 1e300)"#;
    runs_like_alone("/usr/bin/python3", &format!("-c '{script}'"));
}

#[test]
fn sqlite() {
    let sql = "create table t as with recursive n(i) as (select 1 union all select i + 1 from n \
               where i < 20000) select i, hex(i * i) as h from n; create index x on t(h); \
               select substr(h, 1, 4), count(*), avg(i), json_quote(max(h)) from t group by 1";
    runs_like_alone("sqlite3", &format!(":memory: '{sql}'"));
}

#[test]
fn cmake() {
    runs_like_alone("cmake", "--help-full");
}

#[test]
fn ripgrep() {
    let sources = repository_file("planner");
    runs_like_alone(
        "rg",
        &format!(r"--sort path -n '\b(fn|struct) \w+[<(]|\p{{Lu}}{{4}}' '{sources}'"),
    );
}
