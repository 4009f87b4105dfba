"""The `cudainstr` commands of cuda-gdb. The stops and the recording live in the collector."""

import contextlib
import itertools
import json
import os
import re
import socket
import struct
import subprocess
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gdb

# The kind of a debugger's message, from src/abi/message.rs.
DEBUGGER_MESSAGE = 13
HOOK_PREFIX = "__cudainstr_"
DEEPEST_HOOK = 24
MOST_HITS_SHOWN = 8


class Focus(NamedTuple):
    """A GPU thread, by linear indices."""

    grid: int
    block: int
    thread: int


def output_of(command: str) -> str:
    return gdb.execute(command, to_string=True) or ""


def is_cuda_gdb() -> bool:
    try:
        return bool(output_of("show cuda api_failures"))
    except gdb.error:
        return False


def triple(name: str) -> list[int]:
    return [int(gdb.parse_and_eval(f"{name}.{axis}")) for axis in "xyz"]


def linear(index: list[int], extent: list[int]) -> int:
    return (index[2] * extent[1] + index[1]) * extent[0] + index[0]


def coordinates(index: int, extent: list[int]) -> str:
    x, y, _ = extent
    return f"({index % x},{index // x % y},{index // x // y})"


def current_focus() -> Focus | None:
    try:
        found = re.search(r"grid (-?\d+), block \((.*?)\), thread \((.*?)\)", output_of("cuda grid block thread"))
    except gdb.error:
        return None
    if not found:
        return None
    block, thread = ([int(part) for part in found[group].split(",")] for group in (2, 3))
    return Focus(int(found[1]) % 2**32, linear(block, triple("gridDim")), linear(thread, triple("blockDim")))


def required_focus() -> Focus:
    focus = current_focus()
    if focus is None:
        raise gdb.GdbError("no GPU thread is in focus; stop in a kernel first")
    return focus


def split_flags(line: str, known: list[str]) -> tuple[set[str], str]:
    flags: set[str] = set()
    while (word := line.strip().partition(" ")[0]) in known:
        flags.add(word)
        line = line.strip().removeprefix(word)
    return flags, line.strip()


class Range(NamedTuple):
    space: str
    start: int
    size: int


def memory_named(expression: str) -> Range:
    """The memory of an lvalue such as `y[17]`, or of `ADDRESS` or `ADDRESS, BYTES`."""
    if not expression:
        raise gdb.GdbError("name some memory, such as y[17], y[0]@32, tile or 0x7f1200, 64")
    sized = re.fullmatch(r"(.*),\s*(\w+)", expression)
    value = gdb.parse_and_eval(sized[1] if sized else expression)
    if sized or value.address is None:
        pointer, size = value, int(gdb.parse_and_eval(sized[2])) if sized else 1
    else:
        pointer, size = value.address, value.type.sizeof
    if pointer.type.strip_typedefs().code == gdb.TYPE_CODE_ARRAY and pointer.address is not None:
        pointer = pointer.address
    if size <= 0:
        raise gdb.GdbError(f"{expression} has no size; give one, as in `{expression}, 128`")
    start = int(pointer) % 2**64
    named = re.search(r"@(shared|local|constant|parameter|register)\b[^*]*\*[^*]*$", str(pointer.type))
    space = named[1] if named else "global"
    if space in ("parameter", "register") or (
        space == "local" and not sized and value.type.code != gdb.TYPE_CODE_ARRAY
    ):
        raise gdb.GdbError(f"{expression} is a thread's own variable; name what it points to, or use `watch`")
    return from_generic(start, size) if space == "global" else Range(space, start % 2**32, size)


def from_generic(address: int, size: int) -> Range:
    """A plain pointer may lead into shared or local memory, whose windows the hooks know."""
    if current_focus() is not None:
        for space, window in collector.ask("windows").items():
            if window and 0 <= address - window < 2**24:
                return Range(space, address - window, size)
    return Range("global", address, size)


class Collector:
    """The cudainstr that records the program. A session that it did not start gets one here."""

    def __init__(self, binary: bytes) -> None:
        self.binary = binary
        environment = dict(os.environ) if "CUDAINSTR_COLLECTOR" in os.environ else self.start()
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect("\0" + environment["CUDAINSTR_COLLECTOR"])
        self.replies = self.socket.makefile("rb")

    def start(self) -> dict[str, str]:
        loaded = gdb.current_progspace()
        program = os.path.basename(loaded and loaded.filename or "debug")
        command: list[str | bytes] = [self.binary, "debug", "--collect", f"--output={program}.citrace"]
        # It ends when this end of its input closes, and its own session keeps Ctrl-C from it.
        self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self.child.stdout
        lines = os.fsdecode(self.child.stdout.read()).splitlines()
        if not lines:
            raise gdb.GdbError("cudainstr could not start recording")
        for line in lines:
            gdb.execute(f"set environment {line}")
        return {name: value for name, _, value in (line.partition("=") for line in lines)}

    def ask(self, request: str, **fields: object) -> Any:
        text = json.dumps({"request": request, "process": gdb.selected_inferior().pid, **fields}).encode()
        self.socket.sendall(struct.pack("4I", DEBUGGER_MESSAGE, 0, 0, len(text)) + text)
        header = self.replies.read(16)
        if not header:
            raise gdb.GdbError("the cudainstr that recorded this session has gone")
        reply = json.loads(self.replies.read(struct.unpack("4I", header)[3]))
        if "Err" in reply:
            raise gdb.GdbError(reply["Err"])
        return reply["Ok"]

    def query(self, *words: str) -> None:
        command: list[str | bytes] = [self.binary, "query", "--live", self.ask("flush"), *words]
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if answer.returncode:
            raise gdb.GdbError(answer.stderr.strip())
        gdb.write(answer.stdout)


collector: Collector


def add_stop(**fields: object) -> None:
    if not is_cuda_gdb():
        raise gdb.GdbError("only cuda-gdb can stop a kernel, and this is another debugger")
    gdb.write(collector.ask("add", **fields) + "\n")


def watch(line: str) -> None:
    """Stop before any GPU thread touches some memory.
    Usage: cudainstr watch [-read] [-write] [-all-blocks] EXPRESSION | ADDRESS, BYTES
    Both reads and writes stop, unless one is named. A shared variable is watched in the block in focus."""
    flags, expression = split_flags(line, ["-read", "-write", "-all-blocks"])
    memory = memory_named(expression)
    owner: dict[str, int] = {}
    if memory.space in ("shared", "local"):
        owner = required_focus()._asdict()
        if memory.space == "shared":
            del owner["thread"]
        if "-all-blocks" in flags:
            del owner["block"]
    either = not flags & {"-read", "-write"}
    ops = ["atomic"] + [op for op, flag in [("load", "-read"), ("store", "-write")] if either or flag in flags]
    add_stop(label=f"watch {line.strip()}", stop={"range": memory[1:], "space": memory.space, "ops": ops, **owner})


def stop_at(line: str) -> None:
    """Stop before an access that a trace or a report names.
    Usage: cudainstr stop-at launch=0,block=3,thread=17,occurrence=2,op=store,line=a.cu:12
    Any field may be left out. The launch must not have begun."""
    add_stop(label=f"stop-at {line.strip()}", stop=line.strip())


def delete(line: str) -> None:
    """Remove one watchpoint or stop, or all.
    Usage: cudainstr delete [NUMBER]"""
    collector.ask("delete", number=int(gdb.parse_and_eval(line)) if line else None)


def list_stops(_: str) -> None:
    """List the watchpoints and stops."""
    gdb.write("\n".join(collector.ask("list") or ["No stops."]) + "\n")


def focus_options() -> list[str]:
    focus = current_focus()
    return [f"--{name}={value}" for name, value in focus._asdict().items()] if focus else []


def ask_about_memory(question: str, expression: str) -> None:
    memory = memory_named(expression)
    collector.query(question, f"{memory.start:#x}+{memory.size}", f"--space={memory.space}", *focus_options())


def last_write(line: str) -> None:
    """Say which kernel, thread and line, or which copy, last wrote some memory.
    Usage: cudainstr last-write EXPRESSION | ADDRESS, BYTES"""
    ask_about_memory("last-write", line)


def where(line: str) -> None:
    """Say which allocation or variable some memory is in.
    Usage: cudainstr where EXPRESSION | ADDRESS"""
    ask_about_memory("where", line)


def history(line: str) -> None:
    """Show the latest accesses of the thread in focus.
    Usage: cudainstr history [COUNT]"""
    required_focus()
    collector.query("history", f"--last={line or 10}", *focus_options())


class Command(gdb.Command):
    def __init__(self, name: str, action: Callable[[str], None]) -> None:
        self.__doc__ = re.sub(r"\n +", "\n", action.__doc__ or "")
        self.action = action
        super().__init__(f"cudainstr {name}", gdb.COMMAND_USER, gdb.COMPLETE_EXPRESSION)

    def invoke(self, argument: str, from_tty: bool) -> None:
        try:
            self.action(argument)
        except gdb.error as error:
            raise gdb.GdbError(str(error)) from None


class Prefix(gdb.Command):
    """Watchpoints on device memory, and the history of accesses."""

    def __init__(self) -> None:
        super().__init__("cudainstr", gdb.COMMAND_USER, prefix=True)


def frames_to_hide() -> list[gdb.Frame]:
    """The hooks, and the library functions that are inlined around a stop on the user's own line."""
    frames = [gdb.newest_frame()]
    while len(frames) < DEEPEST_HOOK and (older := frames[-1].older()) is not None:
        frames.append(older)
    hooks = max(
        (depth + 1 for depth, frame in enumerate(frames) if (frame.name() or "").startswith(HOOK_PREFIX)), default=0
    )
    inlined = len(list(itertools.takewhile(lambda frame: frame.type() == gdb.INLINE_FRAME, frames[hooks:])))
    places = [(sal.symtab and sal.symtab.filename, sal.line) for sal in map(gdb.Frame.find_sal, frames[hooks:])]
    return frames[
        : hooks + max((depth for depth, place in enumerate(places[: inlined + 1]) if place == places[0]), default=0)
    ]


class HookFilter:
    """Hides frames from a backtrace. It is on only while there are some, since it changes how frames look."""

    name, priority, enabled = "cudainstr", 100, False

    def filter(self, frames: Iterator[Any]) -> Iterator[Any]:
        return itertools.islice(frames, len(frames_to_hide()), None)


hook_filter = HookFilter()


def leave_hooks() -> None:
    """A thread that is interrupted, or that did not itself cause a stop, is usually inside a hook."""
    with contextlib.suppress(gdb.error):
        hidden = frames_to_hide() if is_cuda_gdb() else []
        hook_filter.enabled = bool(hidden)
        if hidden and gdb.selected_frame() in hidden and (frame := hidden[-1].older()) is not None:
            frame.select()
            gdb.execute("frame")


def announce_hits() -> None:
    focus = current_focus()
    if focus is None:
        return
    hits = collector.ask("hits", block=focus.block, warp=focus.thread // 32)
    for hit in hits[:MOST_HITS_SHOWN]:
        if hit["is_in_focus"] and hit["thread"] != focus.thread:
            output_of(f"cuda thread {coordinates(hit['thread'], triple('blockDim'))}")
        gdb.write(hit["text"] + "\n")
    if len(hits) > MOST_HITS_SHOWN:
        gdb.write(f"and {len(hits) - MOST_HITS_SHOWN} more warps\n")


def on_stop(event: gdb.StopEvent) -> None:
    leave_hooks()
    if isinstance(event, gdb.SignalEvent) and event.stop_signal == "SIGTRAP" or collector.ask("list"):
        announce_hits()


def avoid_stubs(_: object = None) -> None:
    """Until a kernel is loaded, a breakpoint on one of its lines lands in the host function that launches it."""
    for point in gdb.breakpoints():
        if "__device_stub__" not in (point.location or ""):
            for location in point.locations:
                if location.enabled and "__device_stub__" in (location.function or ""):
                    location.enabled = False


def install(binary: bytes) -> None:
    global collector
    collector = Collector(binary)
    Prefix()
    actions = {"watch": watch, "stop-at": stop_at, "delete": delete, "list": list_stops}
    for name, action in {**actions, "last-write": last_write, "where": where, "history": history}.items():
        Command(name, action)
    gdb.frame_filters[hook_filter.name] = hook_filter
    for unit in ["device", "sm", "warp", "lane", "kernel", "grid", "block", "thread"] if is_cuda_gdb() else []:
        gdb.execute(f"define cuda hookpost-{unit}\npython leave_hooks()\nend")
    gdb.events.stop.connect(on_stop)
    gdb.events.breakpoint_created.connect(avoid_stubs)
    gdb.events.breakpoint_modified.connect(avoid_stubs)
    avoid_stubs()
