#!/usr/bin/env python3
"""Black-box acceptance suite for funtrace: builds, runs, decodes and checks each case."""

from __future__ import annotations

import argparse
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

sys.dont_write_bytecode = True

import casefile
import traces
from casefile import Case, Section
from traces import Failure

JOBS = 2
TOOL_TIMEOUT_S = 60.0
BASE_FLAGS = ["-O2", "-g", "-pthread"]
HERE = Path(__file__).resolve().parent
PLAIN_FLAGS = [f"-I{HERE}/plain", f"-I{HERE}/../../include"]
COMPILERS = {"gcc": ("gcc", "g++"), "clang": ("clang", "clang++")}


@dataclass
class Job:
    """One case in one configuration, in a folder of its own."""

    case: Case
    config: str
    tools: Path
    folder: Path
    timeout: float
    commands: list[str] = field(default_factory=list)

    @property
    def is_patched(self) -> bool:
        return self.config in casefile.PATCHED

    def execute(
        self,
        command: list[str],
        exit_code: int = 0,
        timeout: float = TOOL_TIMEOUT_S,
        env: dict[str, str] | None = None,
    ) -> tuple[bytes, list[str]]:
        """Runs a command in the job's folder and returns its stdout and the lines of its stderr."""
        self.commands.append(shlex.join(command))
        # Files, not pipes: a stray child process must not be able to hold the runner up.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    process_group=0,
                )
            except OSError as error:
                raise Failure(f"cannot start {command[0]}: {error}") from None
            try:
                code = process.wait(timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                outcome = f"still running after {timeout:g} s"
            else:
                if code == exit_code:
                    out.seek(0)
                    err.seek(0)
                    return out.read(), err.read().decode(errors="replace").splitlines()
                ending = f"killed by signal {-code}" if code < 0 else f"exit code {code}"
                outcome = f"{ending}, expected exit code {exit_code}"
            err.seek(0)
            tail = err.read().decode(errors="replace").splitlines()[-8:]
            raise Failure("\n".join([f"{outcome}: {self.commands[-1]}", *tail]))

    def compile(self, inputs: list[str], output: str, cxx: bool, traced: bool = True) -> str:
        family, mode = self.config.split("-")
        link = ["--link", self.case.link] if self.case.link else []
        wrapper = [str(self.tools / "funtrace"), "cc", "--mode", mode, *link] if traced else []
        compiler = [*wrapper, COMPILERS[family][cxx]]
        if self.is_patched:
            compiler = [COMPILERS[family][cxx], *PLAIN_FLAGS]
        self.execute([*compiler, *BASE_FLAGS, *self.case.flags, *inputs, "-o", output])
        return output

    def build(self) -> None:
        """Compiles and links in one step, unless the case has several object files."""
        objects: list[str] = []
        libraries: list[str] = []
        cxx = self.case.source.suffix == ".cpp"
        for kind, part in self.case.parts:
            part_cxx = part.suffix == ".cpp"
            if kind in ("traced", "untraced"):
                inputs, output = ["-c", str(part)], f"{part.stem}.o"
                objects.append(self.compile(inputs, output, part_cxx, kind == "traced"))
            else:
                inputs, output = ["-shared", "-fPIC", str(part)], f"{part.stem}.so"
                self.compile(inputs, output, part_cxx)
                if kind == "library":
                    libraries.append(str(self.folder / output))
        main = str(self.case.source)
        if objects:
            main = self.compile(["-c", main], "prog.o", cxx)
        self.compile([main, *objects, *libraries], "prog", cxx)

    def run_program(self) -> None:
        env = {k: v for k, v in os.environ.items() if not k.startswith(("FUNTRACE_", "XRAY_"))}
        ftrace = "FUNTRACE_FTRACE_EVENTS_IN_BUF"
        env[ftrace] = os.environ.get(ftrace, "0")
        command = ["./prog"]
        options = ["-o", casefile.SUPERVISED_TRACE] if self.case.supervised else []
        if self.is_patched:
            options += ["--patch", "--cull", "off"]
        if options:
            command = [str(self.tools / "funtrace"), "run", *options, "--", *command]
        env |= self.case.env
        stdout, stderr = self.execute(command, self.case.exit_code, self.timeout, env)
        if stdout:
            raise Failure(f"something was printed on stdout: {stdout[:200]!r}")
        stderr = [line for line in stderr if "invariant TSC" not in line]
        if self.is_patched:
            own_lines = (
                "funtrace: patched ",
                *(() if self.case.supervised else ("funtrace: wrote ",)),
            )
            stderr = [line for line in stderr if not line.startswith(own_lines)]
        if (globs := self.case.stderr) is not None and (
            len(globs) != len(stderr) or not all(map(traces.glob_matches, globs, stderr))
        ):
            raise Failure("\n".join(["stderr is not as expected:", *stderr[:20]]))

    def hidden(self) -> list[str]:
        """The globs of the calls to drop. Patching does not spare what a case marks as untraced."""
        if not self.is_patched:
            return self.case.hide
        modules = ["prog", *(library.name for library in self.folder.glob("*.so"))]
        symbols, _ = self.execute(["objdump", "--syms", "--demangle", *modules])
        names = re.findall(r" F untraced\s+\w+\s+(?:\.hidden )?(.*)", symbols.decode())
        files = [part.name for kind, part in self.case.parts if kind == "untraced"]
        # gcc moves a clone out of its section, and glibc has `atexit` linked into the program.
        others = ["make_fiber*", "atexit*"]
        return [
            *self.case.hide,
            *others,
            *(f"{name} (*" for name in names),
            *(f"*/{file}:*" for file in files),
        ]

    def check(self, section: Section) -> list[str]:
        files = sorted(self.folder.glob(section.files))
        if not files:
            return [f"no trace file {section.files}"]
        sample = [] if section.sample is None else ["--samples", str(section.sample)]
        problems: list[str] = []
        for file in files:
            args = [*sample, str(file.relative_to(self.folder))]
            where = " ".join(args)
            output, _ = self.execute([str(self.tools / "funtrace-decode"), *args])
            try:
                threads = traces.parse(output, self.hidden())
            except Failure as failure:
                problems.append(f"{where}: {failure}")
                continue
            child = re.fullmatch(r"funtrace\.(\d+)\.raw", file.name)
            if child and any(thread.pid != int(child[1]) for thread in threads):
                problems.append(f"{where}: holds events with another process's pid")
            for check in section.checks:
                if found := traces.problem(check, threads):
                    problems.append(f"{where}: `{check.keyword} {' '.join(check.args)}`: {found}")
        return problems

    def run(self) -> tuple[list[str], float]:
        """Returns the problems found and the seconds it took."""
        started = time.monotonic()
        problems: list[str] = []
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        try:
            self.build()
            self.run_program()
            for section in self.case.sections:
                problems += self.check(section)
        except Failure as failure:
            problems.append(str(failure))
        return problems, time.monotonic() - started


def parse_arguments() -> tuple[argparse.Namespace, list[tuple[Case, str]]]:
    """Returns the options and the (case, configuration) pairs they select."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bin", type=Path, required=True, metavar="DIR", help="holds funtrace and funtrace-decode")
    add("--cases", type=Path, default=HERE / "cases", metavar="DIR")
    add("--group", action="append", choices=casefile.GROUPS)
    add("--config", action="append", choices=casefile.CONFIGS)
    add("--timeout", type=float, default=20.0, metavar="SECONDS", help="per program (default 20)")
    add("--keep", type=Path, metavar="DIR", help="build in this folder, and leave the files there")
    add("-v", "--verbose", action="store_true", help="list passes, and the commands of failures")
    add("names", nargs="*", metavar="NAME", help="case file names without the extension")
    args = parser.parse_args()

    for tool in ("funtrace", "funtrace-decode"):
        if not os.access(args.bin / tool, os.X_OK):
            parser.error(f"{args.bin / tool} is not an executable")
    try:
        sources = sorted(p for p in args.cases.resolve().iterdir() if p.suffix in (".c", ".cpp"))
        cases = [casefile.load(source) for source in sources]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if unknown := set(args.names) - {case.name for case in cases}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    selected = [
        (case, config)
        for group in casefile.GROUPS
        for case in cases
        for config in case.configs
        if case.group == group
        and (not args.group or group in args.group)
        and (not args.config or config in args.config)
        and (not args.names or case.name in args.names)
    ]
    if not selected:
        parser.error("these options select no case")
    return args, selected


def main() -> int:
    args, selected = parse_arguments()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    root = Path(args.keep or tempfile.mkdtemp(prefix="conformance-")).resolve()
    tools = args.bin.resolve()
    jobs = [
        Job(case, config, tools, root / case.group / f"{case.name}-{config}", args.timeout)
        for case, config in selected
    ]
    failed = 0
    pool = ThreadPoolExecutor(JOBS)
    try:
        for job, (problems, seconds) in zip(jobs, pool.map(Job.run, jobs), strict=True):
            failed += bool(problems)
            if problems or args.verbose:
                verdict = "FAIL" if problems else "ok  "
                print(f"{verdict} {job.case.group}/{job.case.name} {job.config} ({seconds:.1f} s)")
            if problems and args.verbose:
                problems += [f"$ {command}" for command in job.commands]
            for text in problems:
                print(textwrap.indent(text, "    "))
            sys.stdout.flush()
            if not args.keep:
                shutil.rmtree(job.folder, ignore_errors=True)
    finally:
        pool.shutdown(cancel_futures=True)
        if not args.keep:
            shutil.rmtree(root, ignore_errors=True)
    print(f"{len(jobs) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
