//! The system's own servers, as they are installed.

use super::visiting::may_attach;
use super::*;
use crate::support::{Run, have};

/// Prints its pid first, as `Server` expects. `redis-check-rdb` is the server under another name.
const REDIS: &str = "ln -s $(command -v redis-check-rdb) redis-server; echo $$
                     exec ./redis-server --port 0 --unixsocket socket --save '' \
                       --enable-debug-command yes >/dev/null";

const NGINX: &str = "daemon off; pid nginx.pid; worker_processes 2; events {}
    http {
        access_log off; gzip on; gzip_types *;
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
        scgi_temp_path .;
        server {
            listen unix:socket; root .;
            location ~ ^/user/(\\d+)$ { return 200 'user $1 asked for $args'; }
            location /again/ { proxy_pass http://unix:socket:/; }
        }
    }";

/// `funtrace` is the command before the server's, if any.
fn start(sandbox: &Sandbox, funtrace: &str, script: &str) -> Server {
    let mut command = sandbox.shell(&format!("exec {funtrace} sh -c \"$script\""));
    let server = Server::start(sandbox, command.env("script", script));
    eventually("the socket", || sandbox.path("socket").exists().then_some(()));
    server
}

fn redis(sandbox: &Sandbox, command: &str) -> String {
    sandbox.shell(&format!("redis-cli -s socket {command}")).succeeds().stdout
}

#[test]
fn the_stalls_of_redis_are_named_by_its_own_functions() {
    if !have("redis-check-rdb") {
        return;
    }
    let sandbox = Sandbox::new();
    let server = start(&sandbox, "funtrace watch", REDIS);
    redis(&sandbox, "debug sleep 0.5");
    await_incident(&sandbox, |it| cause(it).contains("`debugCommand`") && milliseconds(it) >= 500);
    redis(&sandbox, "debug populate 1000000");
    redis(&sandbox, "keys '*a*a*'");
    await_incident(&sandbox, |it| cause(it).contains("`keysCommand`"));
    redis(&sandbox, "shutdown");
    assert_eq!(server.finish(), Some(0));
}

#[test]
fn visits_to_redis_under_load_lose_no_request() {
    if !have("redis-check-rdb") || !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    let server = start(&sandbox, "", REDIS);
    // Lua's errors use `longjmp`.
    let load = r#"until [ -e enough ]; do
                      redis-benchmark -s socket -c 10 -n 500 incr requests >/dev/null
                      redis-cli -s socket eval 'return {pcall(error, "no")}' 0
                  done >replies"#;
    let mut load = Job(sandbox.shell(load).spawn().unwrap());
    for _ in 0..setting("VISITS", 3) {
        sandbox.funtrace(&format!("attach {} --for 50ms", server.pid)).succeeds();
    }
    sandbox.write("enough", "");
    assert!(load.0.wait().unwrap().success());
    let replies = String::from_utf8(sandbox.read("replies")).unwrap();
    let rounds = replies.lines().filter(|&line| line == "no").count();
    assert!(rounds > 0 && replies.lines().count() == 2 * rounds, "{replies}");
    assert_eq!(redis(&sandbox, "get requests").trim(), (500 * rounds).to_string());
}

#[test]
fn nginx_answers_the_same_with_every_function_patched() {
    if !have("/usr/sbin/nginx") || !have("curl") {
        return;
    }
    let answers = |funtrace| {
        let sandbox = Sandbox::new();
        sandbox.write("nginx.conf", NGINX);
        sandbox.shell("seq 30000 >numbers; chmod a+rx .").succeeds();
        // Root's workers become another user, who must be able to reach the socket.
        let script = "echo $$; umask 0; exec /usr/sbin/nginx -p . -e stderr -c nginx.conf";
        let server = start(&sandbox, funtrace, script);
        let curl = "curl -sS --compressed --noproxy '*' --unix-socket socket -w '%{http_code}' \
                    'localhost/{,again/}{numbers,user/7?a=b,missing}'";
        let answers = sandbox.shell(curl).succeeds().stdout;
        sandbox.shell(&format!("kill {}", server.pid)).succeeds();
        assert_eq!(server.finish(), Some(0), "{}", stderr(&sandbox));
        (answers, stderr(&sandbox))
    };
    let (alone, _) = answers("");
    assert_eq!(alone.matches("user 7 asked for a=b").count(), 2);
    let (patched, notices) = answers("funtrace run --patch=. --cull off");
    assert!(patched == alone && notices.contains("functions in /usr/sbin/nginx"), "{notices}");
}

#[test]
fn redis_answers_the_same_with_every_function_patched() {
    if !have("redis-check-rdb") {
        return;
    }
    // The reload saves and loads every kind of value, and the digest covers them all.
    let commands = r#"debug populate 5000
        rpush list 3 1 2
        sort list desc
        zadd ranks 1.5 a 1e300 b
        zrange ranks 0 -1 withscores
        hincrbyfloat hash field 0.1
        pfadd visitors a b c
        geoadd places 13.36 38.11 palermo 15.08 37.50 catania
        geodist places palermo catania
        xadd stream 1-1 key value
        eval 'return {cjson.encode({1, "two"}), pcall(error, "no")}' 0
        lcs key:1234 key:4231
        debug reload
        debug digest
        bgsave
"#;
    let answers = |funtrace| {
        let sandbox = Sandbox::new();
        sandbox.write("commands", commands);
        let server = start(&sandbox, funtrace, REDIS);
        let answers = redis(&sandbox, "<commands");
        let is_saved = || redis(&sandbox, "info").contains("rdb_bgsave_in_progress:0");
        eventually("the forked save", || is_saved().then_some(()));
        assert!(redis(&sandbox, "info").contains("rdb_last_bgsave_status:ok"));
        redis(&sandbox, "shutdown");
        assert_eq!(server.finish(), Some(0), "{}", stderr(&sandbox));
        (answers, stderr(&sandbox))
    };
    let (alone, _) = answers("");
    assert!(alone.contains("[1,\"two\"]") && !alone.contains("ERR"), "{alone}");
    let (patched, notices) = answers("funtrace run --patch=. --cull off");
    assert_eq!(patched, alone);
    assert!(notices.contains("functions in /usr/bin/redis-check-rdb"), "{notices}");
}
