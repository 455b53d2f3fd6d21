"""The hash of a function's code and the variables that it reads, for code without a file too."""

import dis
import functools
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from evoarch.identity.hashing import digest

AccessPath: TypeAlias = tuple[tuple[str, Any], ...]
"""What is read from a variable: `cfg.data["fold"]` is `((".", "data"), ("[]", "fold"))`."""

_SCOPE_BY_OPCODE = {
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "global",
    "LOAD_DEREF": "closure",
    "LOAD_CLASSDEREF": "closure",
    "LOAD_FROM_DICT_OR_DEREF": "closure",
}


class CodeSummary(NamedTuple):
    hash: str
    reads: dict[tuple[str, str], list[AccessPath]]
    """By the scope and the name of each non-local variable."""

    imports: list[str]
    strings: set[str]
    """The string constants."""

    words: set[str]
    """The string constants, attribute names and variable names."""


@functools.lru_cache(maxsize=4096)
def summarize_code(code: CodeType) -> CodeSummary:
    instructions = [i for i in _iterate_code(code) if i.opname not in ("NOP", "EXTENDED_ARG")]
    reads, imports, strings, words = defaultdict(list), [], set[str](), set[str]()
    for index, instruction in enumerate(instructions):
        opname, operand = instruction.opname, instruction.argval
        if opname in _SCOPE_BY_OPCODE and instructions[index + 1].opname != "STORE_ATTR":
            reads[_SCOPE_BY_OPCODE[opname], operand].append(_parse_access(instructions, index + 1))
        elif opname == "IMPORT_NAME":
            members = instructions[index - 1].argval or ()
            imports += [operand, *(f"{operand}.{member}" for member in members)]
        operands = operand if isinstance(operand, tuple) else [operand]
        texts = [text for text in operands if isinstance(text, str)]
        words.update(texts)
        if opname.endswith("_CONST"):
            strings.update(texts)
    code_hash = digest([(i.opname, _format_operand(i)) for i in instructions])
    return CodeSummary(code_hash, dict(reads), imports, strings, words)


def _iterate_code(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from _iterate_code(instruction.argval)
        else:
            yield instruction


def _format_operand(instruction: dis.Instruction) -> object:
    if isinstance(instruction.argval, frozenset):  # its order differs between processes
        return sorted(map(repr, instruction.argval))
    return instruction.argrepr or instruction.arg


def _parse_access(instructions: list[dis.Instruction], index: int) -> AccessPath:
    path: list[tuple[str, Any]] = []
    while index + 1 < len(instructions):
        current, following = instructions[index : index + 2]
        is_subscript = following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"
        if current.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append((".", current.argval))
        elif current.opname == "LOAD_CONST" and is_subscript:
            path.append(("[]", current.argval))
            index += 1
        else:
            break
        index += 1
    return tuple(path)
