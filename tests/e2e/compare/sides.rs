//! The ways of naming the two sides.

use super::{CMAKE_LISTS, Fixture, QUICK, assert_has};
use crate::support::Run;

const PASSES: &str = r"--skip-callgrind --timing-runs 1 --metric passes=passes:.(\d+)";

#[test]
fn a_slower_commit_fails_and_its_function_comes_first() {
    let Some(fixture) = Fixture::with_repository(&["valgrind"]) else { return };
    let before = fixture.repository_state();
    let mut compare = fixture.compare_refs("fast", "slow", "--fail-above 5 --timing-runs 2");
    // As in a hook.
    compare
        .env("GIT_DIR", fixture.path("repo/.git"))
        .env("GIT_INDEX_FILE", fixture.path("repo/.git/index"));
    let stdout = compare.exits_with(1).stdout;
    assert!(
        stdout.starts_with(&format!("Results: {}\n", fixture.path("out").display())),
        "{stdout}"
    );
    assert_eq!(fixture.column("functions.csv", "function")[0], "smooth");
    assert_has(
        &fixture.result("report.md"),
        &["Regression", "is in `smooth`", "(functions.svg)", "in neither side"],
    );
    assert_has(&fixture.result("functions.svg"), &["smooth"]);
    assert_eq!(
        fixture.json("metadata.json")["b"]["commit"],
        fixture.sh("git -C repo rev-parse slow").trim()
    );

    let builds = || fixture.sh("find cache -type f ! -name '*.lock' -printf '%p %T@\\n' | sort");
    let built = builds();
    fixture.compare_refs("slow", "HEAD", "--fail-above 5 --skip-timing").succeeds();
    assert_eq!(fixture.json("summary.json")["percent"], 0.0);
    assert!(!fixture.path("out/timing.csv").exists(), "the earlier results are gone");
    fixture.compare_refs("slow", "fast", "--fail-above 5 --skip-timing").succeeds();
    assert_eq!(fixture.json("summary.json")["largest_fall"], "smooth");
    assert_eq!(builds(), built);
    assert_eq!(fixture.repository_state(), before);
}

#[test]
fn cmake_gets_its_folder_arguments_and_seeds() {
    let Some(fixture) = Fixture::with_repository(&[]) else { return };
    let more = "find_package(Passes REQUIRED CONFIG)\nadd_executable(broken broken.c)\n\
                target_compile_definitions(solver PRIVATE PASSES=${PASSES}*${FACTOR})\n";
    fixture.write("repo/it's here/CMakeLists.txt", format!("{CMAKE_LISTS}{more}"));
    fixture.write("repo/it's here/broken.c", "#error");
    fixture.write("my deps/PassesConfig.cmake", "set(PASSES 3)");
    fixture.sh(r#"cp solver.c repo/it*/; git -C repo add 'it*'; git -C repo commit -qm Nest
                cmake -S repo/it* -B seed "-DPasses_DIR=$PWD/my deps""#);
    let options = "--seed-cache seed --seed-cache-var Passes_DIR --build-target solver \
                   --build-jobs 1 --build-arg --verbose";
    for factor in [1.0, 2.0] {
        let arguments = format!("{PASSES} {options} --configure-arg -DFACTOR={factor}");
        fixture
            .compare_refs("HEAD", "HEAD", &arguments)
            .args(["--source-relpath", "it's here"])
            .succeeds();
        assert_eq!(fixture.means("metrics", "passes"), [3.0 * factor; 2]);
        assert_has(&fixture.result("logs/build-a.log"), &["-O2 -g", "--parallel 1"]);
    }
}

#[test]
fn a_build_command_works_on_a_shallow_clone_with_a_submodule() {
    let Some(fixture) = Fixture::with_repository(&[]) else { return };
    fixture.sh(r#"git init -q top; cd top; git="git -c protocol.file.allow=always"
                $git submodule -q add ../repo lib; git -C lib checkout -q fast; git commit -qam Fast
                git branch old; git -C lib checkout -q slow; git commit -qam Slow; cd ..
                git clone -q --depth 1 --no-single-branch "file://$PWD/top" ci
                $git -C ci submodule -q update --init; mv repo gone"#);
    let arguments =
        format!("--repo ci --ref-a origin/old --ref-b HEAD --exe-relpath solver {PASSES}");
    fixture.compare(&arguments).args(["--build-command", "cc lib/solver.c -o solver"]).succeeds();
    assert_eq!(fixture.means("metrics", "passes"), [2.0, 8.0]);
}

#[test]
fn build_folders_lead_to_their_sources_and_commits() {
    let Some(fixture) = Fixture::with_repository(&[]) else { return };
    fixture.sh("for side in fast slow; do
                  git clone -q -b $side repo $side
                  cmake -S $side -B $side.build; cmake --build $side.build
              done; mkdir fast/data slow/data; echo >>slow/solver.c");
    let sides = "--build-dir-a fast.build --build-dir-b slow.build --exe-relpath solver";
    fixture.compare(&format!("{sides} --workdir-relpath data {PASSES}")).succeeds();
    assert_eq!(fixture.means("metrics", "passes"), [2.0, 8.0]);
    for (side, name) in [("a", "fast"), ("b", "slow")] {
        let side = &fixture.json("metadata.json")[side];
        assert_eq!(side["commit"], fixture.sh(&format!("git -C repo rev-parse {name}")).trim());
        assert_eq!(side["source_dir"], fixture.path(name).to_str().unwrap());
        assert_eq!(side["workdir"], fixture.path(name).join("data").to_str().unwrap());
        assert_eq!(side["modified"], name == "slow");
    }
}

#[test]
fn paths_labels_and_arguments_stay_text() {
    let Some(fixture) = Fixture::with(&["valgrind"]) else { return };
    let (exe, label, folder) = ("it's \"my\" 100%p/run me", "<b>|`x`, \"y\"", "it's \"my\" 100%p");
    fixture.script(exe, r#"printf '%s;' "$@" >seen"#);
    let mut compare = fixture.funtrace("compare --timing-runs 2 --commit-a v1.0 --label-b =1+1");
    compare.current_dir(fixture.path(folder)).args(["--exe-a", "run me", "--exe-b", "./run me"]);
    let stdout = compare
        .args(["--label-a", label, "--workdir", "..", "--", "a 'b'", "$c"])
        .succeeds()
        .stdout;
    assert_eq!(fixture.read("seen"), b"a 'b';$c;");
    let results = stdout.lines().next().unwrap().strip_prefix("Results: ").unwrap();
    assert_has(results, &[&format!("{folder}/funtrace-compare-20")]);
    std::fs::rename(results, fixture.path("out")).unwrap();
    assert_eq!(fixture.column("timing.csv", "label")[..2], [label, "'=1+1"]);
    assert_has(&fixture.result("report.md"), &[&format!("``{label}`` at `v1.0`")]);
}

#[test]
fn results_never_replace_other_files_or_show_in_git() {
    let Some(fixture) = Fixture::with(&["git"]) else { return };
    let sides = format!("--exe-a true --exe-b true {QUICK}");
    fixture.sh("git init -q; git add .; git commit -qm Start");
    fixture.funtrace(&format!("compare {sides}")).succeeds();
    assert_eq!(fixture.sh("git status --porcelain"), "");
    fixture.write("out/report.md", "mine");
    assert_has(&fixture.compare(&sides).fails(), &["report.md is not from a comparison"]);
    assert_eq!(fixture.result("report.md"), "mine");
}
