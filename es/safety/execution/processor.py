"""Unicorn, driven through its C interface, which spares each hook the cost of a wrapper."""

from __future__ import annotations

import ctypes
import functools
import mmap
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import unicorn
from unicorn import arm_const
from unicorn.unicorn_py3 import unicorn as binding

from es.safety.execution.targets import Target

_CALLBACKS = {
    unicorn.UC_HOOK_BLOCK: binding.HOOK_CODE_CFUNC,
    unicorn.UC_HOOK_CODE: binding.HOOK_CODE_CFUNC,
    unicorn.UC_HOOK_MEM_READ: binding.HOOK_MEM_ACCESS_CFUNC,
    unicorn.UC_HOOK_MEM_WRITE: binding.HOOK_MEM_ACCESS_CFUNC,
    unicorn.UC_HOOK_TLB_FILL: binding.HOOK_TLB_FILL_CFUNC,
}
_FLUSH_TLB = unicorn.UC_CTL_TLB_FLUSH | unicorn.UC_CTL_IO_WRITE << 30
_IT_STATE = 0x0600_FC00
_TRANSLATION_BYTES = 32 << 20


class _RegisterBatch:
    """The buffers with which Unicorn reads or writes several registers in one call."""

    def __init__(self, target: Target, names: tuple[str, ...]) -> None:
        count = len(names)
        self.format = struct.Struct("<" + "Q8x" * count)  # A vector register takes 16 bytes.
        self.values = ctypes.create_string_buffer(self.format.size)
        start = ctypes.addressof(self.values)
        self.arguments = (
            (ctypes.c_int32 * count)(*(target.ids[name] for name in names)),
            (ctypes.c_void_p * count)(*range(start, start + 16 * count, 16)),
            count,
        )


class Processor:
    """One emulated processor. Its hooks get Unicorn's own arguments, with no wrapper between."""

    def __init__(self, target: Target) -> None:
        self.engine = binding.Uc(*target.emulator)
        self.engine.ctl_set_tcg_buffer_size(_TRANSLATION_BYTES)
        self.engine.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        self.engine.ctl_exits_enabled(True)
        self._handle, self._target = self.engine._uch, target
        self._kept: list[object] = []  # What C code points to must outlive it.
        self._failure: BaseException | None = None

        self.names = tuple(name for name in target.ids if name != "pc")
        self._read = _RegisterBatch(target, self.names)
        self._written = functools.cache(functools.partial(_RegisterBatch, target))
        self._one = (ctypes.c_uint64 * 2)()

    def map(self, start: int, memory: mmap.mmap, executable: bool) -> None:
        view = ctypes.c_char.from_buffer(memory)
        self._kept.append(view)
        rights = unicorn.UC_PROT_ALL if executable else unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
        self.engine.mem_map_ptr(start, len(memory), rights, ctypes.addressof(view))

    def hook(self, kind: int, callback: Callable[..., Any], start: int = 1, end: int = 1) -> None:
        """Adds a hook for the addresses from `start` to before `end`, or by default for all."""
        if self._target.family == "arm" and kind not in (
            unicorn.UC_HOOK_BLOCK,
            unicorn.UC_HOOK_CODE,
        ):
            callback = self._leaving_it_block(callback, kind == unicorn.UC_HOOK_TLB_FILL)
        pointer, handle = _CALLBACKS[kind](callback), binding.uc_hook_h()
        self._kept.append(pointer)
        status = binding.uclib.uc_hook_add(
            self._handle, ctypes.byref(handle), kind, pointer, None, start, end - 1
        )
        if status:
            raise unicorn.UcError(status)

    def map_devices(
        self, window: range, read: Callable[..., int], write: Callable[..., None]
    ) -> None:
        if self._target.family == "arm":
            read, write = self._leaving_it_block(read), self._leaving_it_block(write)
        self.engine.mmio_map(window.start, len(window), read, None, write, None)

    def _leaving_it_block(
        self, callback: Callable[..., Any], for_pages: bool = False
    ) -> Callable[..., Any]:
        """Works around a fault of Unicorn 2.1.4 in Thumb code.

        Before it calls a hook for an access in an IT block, it stores the state of that block. It
        never clears it, so the next basic block would be run under a stale condition.
        """
        handle, status, library = self._handle, (ctypes.c_uint32 * 1)(), binding.uclib

        def mended(*arguments: Any) -> Any:
            library.uc_reg_read(handle, arm_const.UC_ARM_REG_CPSR, status)
            # Code is fetched between basic blocks, where the state is true.
            if status[0] & _IT_STATE and not (for_pages and arguments[2] == unicorn.UC_MEM_FETCH):
                status[0] &= ~_IT_STATE
                library.uc_reg_write(handle, arm_const.UC_ARM_REG_CPSR, status)
            return callback(*arguments)

        return mended

    def remember_state(self, registers: Sequence[tuple[int, int]]) -> None:
        """Sets these registers, and makes the result the state that `reset` goes back to."""
        for register, value in registers:
            self.engine.reg_write(register, value)
        self._context = self.engine.context_save()

    def reset(self) -> None:
        binding.uclib.uc_context_restore(self._handle, self._context.context)
        binding.uclib.uc_ctl(self._handle, _FLUSH_TLB)

    def register(self, name: str) -> int:
        self._one[0] = 0
        binding.uclib.uc_reg_read(self._handle, self._target.ids[name], self._one)
        return self._one[0]

    def registers(self) -> tuple[int, ...]:
        """The registers in the order of `names`. Of a vector register it gives the low 8 bytes."""
        binding.uclib.uc_reg_read_batch(self._handle, *self._read.arguments)
        return self._read.format.unpack_from(self._read.values)

    def set_registers(self, values: Mapping[str, int]) -> None:
        batch = self._written(tuple(values))
        batch.format.pack_into(batch.values, 0, *values.values())
        binding.uclib.uc_reg_write_batch(self._handle, *batch.arguments)

    def run(self, address: int) -> int:
        """Runs until a hook stops it or it faults, and returns Unicorn's status."""
        # ctypes would print and drop what a hook raises, even a KeyboardInterrupt.
        self._usual_handler, sys.unraisablehook = sys.unraisablehook, self._on_unraisable
        try:
            status = binding.uclib.uc_emu_start(self._handle, address, 0, 0, 0)
        finally:
            sys.unraisablehook = self._usual_handler
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
        return status

    def stop(self) -> None:
        binding.uclib.uc_emu_stop(self._handle)

    def _on_unraisable(self, report: Any) -> None:
        if "ctypes callback" in (report.err_msg or ""):
            self._failure = self._failure or report.exc_value
            self.stop()
        else:
            self._usual_handler(report)
