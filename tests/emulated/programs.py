"""Run compiled objects where Python cannot run: a program makes a list of calls, and writes their results."""

import os
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from llvmlite import ir

from tests.support.requirements import AARCH64_SYSROOT, require_aarch64_tools, require_program
from treecomp.compiler.llvm import backend, float_mode
from treecomp.compiler.llvm.builder import LLVM_POINTER
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.module import render
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I32, I64, U32
from treecomp.compiler.llvm.values import llvm_type

METAL = Path(__file__).with_name("metal")
ALL_STATE = 0xE7  # XCR0 with the x87, SSE, AVX and AVX-512 registers.

_ARGUMENTS = 11
_FILLER, _GAP = 0xA5, 64  # Around each result, to show a stray store.


class Program:
    def __init__(self, folder, target):
        self._folder, self._target = folder, target
        self._objects, self._arrays, self._calls, self._results = {}, {}, [], []
        self._word_lists, self._machine_code = [], {}
        self._result_size = _GAP

    def link(self, code):
        self._objects.setdefault(code, f"code{len(self._objects)}.o")

    def address(self, array):
        """Put a C-ordered copy of the array in the program."""
        return self._arrays.setdefault(array.tobytes(), f"array{len(self._arrays)}")

    def code_address(self, content):
        """Put machine code in the program's text."""
        return self._machine_code.setdefault(content, f"tree_code{len(self._machine_code)}")

    def words(self, words):
        """Put 64-bit numbers and addresses in the program."""
        self._word_lists.append(words)
        return f"words{len(self._word_lists) - 1}"

    def result(self, shape, dtype):
        """Make room for an array. Return its address, which is also its key in what the runs return."""
        size, address = int(np.prod(shape)) * np.dtype(dtype).itemsize, f"results + {self._result_size}"
        self._results.append((address, self._result_size, size, shape, dtype))
        self._result_size += size + -size % 8 + _GAP
        return address

    def call(self, function, *arguments):
        """Return the key of the call's status, a C int."""
        status = self.result((), np.int32)
        self._calls.append([status, function, *arguments, *[0] * (_ARGUMENTS - len(arguments))])
        return status

    def set_flush_to_zero(self, is_on):
        """For the calls that follow."""
        is_x86 = self._target.architecture == "x86-64"
        default, flushing = (0x1F80, 0x9FC0) if is_x86 else (0, 1 << 24)

        def emit(module):
            f = Function(module, "set_mode", Signature(I32, mode=I64))
            float_mode._write_mode(f, f.arguments.mode.to(U32 if is_x86 else I64))
            f.finish(0)

        self.link(backend.to_object(render([emit], self._target), self._target))
        self.call("set_mode", flushing if is_on else default)

    def run_natively(self, *emulator):
        self._run(require_program("cc"), "-no-pie", "-o", "program", *self._assemble("as"), "-lm")
        return self._read(self._run(*emulator, "./program"))

    def run_on_aarch64(self):
        linker, emulator = require_aarch64_tools()
        lib = AARCH64_SYSROOT / "lib"
        files = [
            lib / "crt1.o",
            *self._assemble("aarch64-linux-gnu-as"),
            lib / "libm.so.6",
            lib / "libc.so.6",
        ]
        loader = "-rpath-link", lib, "-dynamic-linker", "/lib/ld-linux-aarch64.so.1"
        self._run(linker, "-o", "program", *files, *loader)
        return self._read(self._run(emulator, "-cpu", "cortex-a53", "-L", AARCH64_SYSROOT, "./program"))

    def run_on_bochs(self, saved_state=ALL_STATE):
        """On an emulated Skylake server with no operating system."""
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            pytest.skip("the firmware is built with the tools of x86-64 Linux")
        bochs, compiler = require_program("bochs"), require_program("gcc")
        bare = "-O1", "-ffreestanding", "-fno-pic", "-fno-stack-protector"
        inline_x87 = "-funsafe-math-optimizations", "-fno-math-errno"
        self._run(compiler, "-c", *bare, *inline_x87, METAL / "boot.s", METAL / "runtime.c")
        files = "boot.o", "runtime.o", *self._assemble("as")
        self._run("ld", "-T", METAL / "layout.ld", f"--defsym=SAVED_STATE={saved_state}", "-o", "all", *files)
        self._run("objcopy", "-O", "binary", "-j", ".rom", "all", "rom.bin")
        self._run("objcopy", "-O", "binary", "-j", ".program", "all", "disk.img")
        disk, cylinder = self._folder / "disk.img", 16 * 63 * 512
        os.truncate(disk, (disk.stat().st_size // cylinder + 1) * cylinder)
        ended = subprocess.run(
            [bochs, "-q", "-f", METAL / "bochsrc"],
            input=b"continue\nquit\n",  # For builds that start in the debugger.
            cwd=self._folder,
            env={"BXSHARE": "/usr/share/bochs", **os.environ, "TERM": "dumb"},
            capture_output=True,
            timeout=600,
        )
        log = (self._folder / "bochs.log").read_text()[-4000:] + ended.stderr.decode()[-1000:]
        assert "shutdown requested" in log, log
        return self._read(disk.read_bytes()[: self._result_size])

    def _assemble(self, assembler):
        lines = [".data", ".globl calls, results", ".balign 64", "calls:"]
        lines += [f".quad {', '.join(map(str, call))}" for call in self._calls]
        for number, words in enumerate(self._word_lists):
            lines += [f"words{number}:", *(f".quad {word}" for word in words)]
        for data, name in self._arrays.items():
            (self._folder / name).write_bytes(data)
            lines += [".balign 64", f'{name}: .incbin "{name}"']
        lines += [".balign 64", f"results: .fill {self._result_size}, 1, {_FILLER}"]
        for content, name in self._machine_code.items():
            (self._folder / name).write_bytes(content)
            lines += [".text", ".balign 4", f'{name}: .incbin "{name}"']
        (self._folder / "data.s").write_text("\n".join([*lines, '.section .note.GNU-stack, ""', ""]))
        self._run(require_program(assembler), "-o", "data.o", "data.s")
        baseline = replace(self._target, features=frozenset())
        self.link(backend.to_object(render([self._emit_main], baseline), baseline))
        for code, name in self._objects.items():
            (self._folder / name).write_bytes(code)
        return ["data.o", *self._objects.values()]

    def _emit_main(self, module):
        f = Function(module, "main", Signature(I32))
        calls, results = (_symbol(f, name) for name in ("calls", "results"))
        with f.range(0, len(self._calls)) as number:
            call = calls + number * (2 + _ARGUMENTS)
            status, function, *arguments = (call[place] for place in range(2 + _ARGUMENTS))
            Pointer.from_address(status, I32)[0] = f.call_external(function, I32, *arguments)
        f.call_external("write", I64, 1, results, self._result_size)
        f.finish(0)

    def _run(self, *command):
        ended = subprocess.run(command, cwd=self._folder, capture_output=True, timeout=600)
        assert ended.returncode == 0, (command[0], ended.returncode, ended.stderr.decode())
        return ended.stdout

    def _read(self, output):
        assert len(output) == self._result_size
        rest, results = np.frombuffer(output, np.uint8).copy(), {}
        for key, start, size, shape, dtype in self._results:
            results[key] = np.frombuffer(output[start : start + size], dtype).reshape(shape)
            rest[start : start + size] = _FILLER
        assert (rest == _FILLER).all(), "a call wrote outside its result"
        return results


def _symbol(f, name):
    variable = ir.GlobalVariable(f.raw.module, llvm_type(I64), name)
    variable.type = LLVM_POINTER
    return Pointer(f.builder, variable, I64)
