"""Reads from the user's source where a variable's value comes from, and what it is used for."""

import ast
import functools
import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any, Literal, TypeAlias

Origin: TypeAlias = Literal["random id", "random text", "random number", "clock", "process id"]

_ORIGIN_BY_FUNCTION: dict[str, Origin] = {
    **dict.fromkeys(("uuid1", "uuid4", "token_hex", "urandom"), "random id"),
    **dict.fromkeys(("time", "monotonic", "perf_counter", "now", "utcnow", "today"), "clock"),
    **dict.fromkeys(("choices", "token_urlsafe", "generate_id"), "random text"),
    **dict.fromkeys(("randint", "randrange", "getrandbits"), "random number"),
    "getpid": "process id",
}
_CONVERSIONS = {"str", "int", "Path", "join", "joinpath", "format"}
_LIBRARY_SETTER = re.compile(
    r"(manual_|set_|set_random_)?seed|seed_everything|set_default_(dtype|tensor_type)|set_floatx"
    r"|set_float32_matmul_precision|set_global_policy"
)
_LOGGING_FUNCTIONS = {"print", "debug", "info", "warning", "tqdm", "set_description"}


def find_origins(functions: Iterable[FunctionType]) -> dict[str, set[Origin]]:
    """Map each name that the script or the functions' files assign a random id or a time to."""
    files = sorted({function.__code__.co_filename for function in functions})
    sources = [*_read_script(), *map(_read_source, files)]
    assignments = [pair for source in sources for pair in _list_assignments(source)]
    origins: dict[str, set[Origin]] = {}
    for name, expression in assignments * 2:  # a function may use what is assigned below it
        if found := set(_trace_origins(expression, origins)):
            origins.setdefault(name, set()).update(found)
    return origins


def find_library_settings() -> dict[str, Any]:
    """Return the argument of each call in the script such as `torch.manual_seed(1)`.

    Such a call changes the results of trials, although no trial's code refers to it.
    """
    script, settings = vars(sys.modules["__main__"]), {}
    calls = [call for source in _read_script() for call in _list_setter_calls(source)]
    origins = find_origins(()) if calls else {}
    for callee, argument in calls:
        if not any(_trace_origins(argument, origins)):  # a random seed differs at each start
            name, *attributes = (text := ast.unparse(argument)).split(".")
            try:
                value = functools.reduce(inspect.getattr_static, attributes, script[name])
            except (KeyError, AttributeError):
                value = text
            settings[callee] = str(value) if type(value) is int else text
    return settings


def find_computed_words(functions: Iterable[FunctionType]) -> set[str] | None:
    """Return the names and strings that functions use other than in messages, if that is known."""
    words = set[str]()
    for function in functions:
        try:
            source = textwrap.dedent(inspect.getsource(function.__code__))
            pending: list[ast.AST] = [ast.parse(source)]
        except (OSError, SyntaxError):
            if function.__code__.co_filename == "<string>" and function.__name__[:2] == "__":
                continue  # generated for a dataclass
            return None
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Expr) and _get_callee(node.value) in _LOGGING_FUNCTIONS:
                # Only a value that is formatted in place is certain to have no other effect.
                calls = (n for n in ast.walk(node) if isinstance(n, ast.Call | ast.NamedExpr))
                pending += [call for call in calls if call is not node.value]
                continue
            words.add(_get_name(node))
            pending += ast.iter_child_nodes(node)
    return words


def get_last_name(expression: str) -> str:
    """Return `run_id` for `args.run_id` and for `config['run_id']`."""
    return re.split(r"[.\[]", expression)[-1].strip("]'\"")


def _read_script() -> list[str]:
    """Return the source of the script, or of each cell that a notebook has run."""
    script = vars(sys.modules["__main__"])
    if "get_ipython" in script and "In" in script:
        return list(script["In"])
    return [_read_source(str(script.get("__file__") or ""))]


def _read_source(path: str) -> str:
    linecache.checkcache(path)
    return "".join(linecache.getlines(path))


@functools.lru_cache(maxsize=256)
def _list_setter_calls(source: str) -> list[tuple[str, ast.expr]]:
    with suppress(SyntaxError, ValueError):
        calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
        return [
            (ast.unparse(call.func), call.args[0])
            for call in calls
            if call.args and _LIBRARY_SETTER.fullmatch(_get_callee(call))
        ]
    return []


@functools.lru_cache(maxsize=256)
def _list_assignments(source: str) -> list[tuple[str, ast.expr]]:
    pairs: list[tuple[str, ast.expr]] = []
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Assign):
                pairs += [(_get_name(target), node.value) for target in node.targets]
            elif isinstance(node, ast.AnnAssign) and node.value:
                pairs.append((_get_name(node.target), node.value))
            elif isinstance(node, ast.keyword) and node.arg:
                pairs.append((node.arg, node.value))
            elif isinstance(node, ast.Dict):
                pairs += [(_get_name(k), v) for k, v in zip(node.keys, node.values, strict=True)]
    return [pair for pair in pairs if pair[0]]


def _trace_origins(node: ast.AST, origins: dict[str, set[Origin]]) -> Iterator[Origin]:
    """Follow only operations that format a value or add to it, and no call that computes."""
    operands: list[ast.AST] = []
    if isinstance(node, ast.Call):
        callee = _get_callee(node)
        is_method = isinstance(node.func, ast.Attribute)
        if callee in _ORIGIN_BY_FUNCTION:
            yield _ORIGIN_BY_FUNCTION[callee]
        elif is_method and ast.unparse(node.func) in ("time.strftime", "time.ctime"):
            yield "clock"
        operands = [*node.args] if callee in _CONVERSIONS else []
        operands += [node.func.value] if isinstance(node.func, ast.Attribute) else []
    elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        yield from origins.get(_get_name(node), ())
        operands = [] if isinstance(node, ast.Name) else [node.value]
    elif isinstance(node, ast.JoinedStr | ast.FormattedValue | ast.BinOp):
        operands = list(ast.iter_child_nodes(node))
    for operand in operands:
        yield from _trace_origins(operand, origins)


def _get_callee(node: ast.AST) -> str:
    return _get_name(node.func) if isinstance(node, ast.Call) else ""


def _get_name(node: ast.AST | None) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name
        case ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return ""
