"""Finds a strategy: a built-in one, one that a package adds, or a function in a user's file."""

import contextlib
import importlib
import importlib.metadata
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from mapper.errors import MapperError
from mapper.io.user_files import suggestion
from mapper.options.strategies import BUILT_IN_STRATEGIES, ENTRY_POINT_GROUP, strategy_names
from mapper.options.strategy_call import StrategyCall
from mapper.placement import strategies
from mapper.placement.context import Context
from mapper.placement.plan import Plan
from mapper.placement.user_module import user_module

Strategy = Callable[[Context], Plan]


def load_strategy(text: str) -> Strategy:
    """`text` is the value of the option."""
    call = StrategyCall.read(text)

    def place(context: Context) -> Plan:
        with _opened(call) as function:
            return function(context, **call.values())

    return place


def check_strategy(text: str) -> None:
    """Refuses, before the slow stages, one that cannot be loaded or does not take its parameters."""
    with _opened(StrategyCall.read(text)):
        pass


@contextlib.contextmanager
def _opened(call: StrategyCall) -> Iterator[Callable[..., Plan]]:
    if call.file:
        with _as_users_code(call), user_module(call.file) as module:
            yield _checked(call, _function_in(call, vars(module)))
    elif call.name in BUILT_IN_STRATEGIES:
        yield _checked(call, importlib.import_module(f"{strategies.__name__}.{call.name}").place)
    else:
        with _as_users_code(call):
            yield _checked(call, _from_a_package(call.name))


def _function_in(call: StrategyCall, names: dict[str, Any]) -> Any:
    if call.name in names:
        return names[call.name]
    own = [name for name, each in names.items() if inspect.isfunction(each) and each.__globals__ is names]
    cure = suggestion(call.name, own) or (f" It has: {', '.join(own)}." if own else " Define it at the top level.")
    raise MapperError(f"{call.file} has no function {call.name!r}.{cure}")


def _from_a_package(name: str) -> Any:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            return entry.load()
        except Exception as error:
            raise MapperError(
                f"strategy {name!r} could not be loaded from {entry.value}: {error}. Repair or remove its package."
            ) from error
    raise MapperError(f"unknown strategy {name!r}. Choose from: {', '.join(strategy_names())}.")


def _checked(call: StrategyCall, function: Callable[..., Plan]) -> Callable[..., Plan]:
    if not callable(function):
        raise MapperError(f"strategy {call} is of type {type(function).__name__}. Name a function.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # A compiled function need not tell its parameters.
        return function
    try:
        signature.bind_partial(None)
    except TypeError:
        raise MapperError(f"strategy {call} takes no Context. Make that its first parameter.") from None
    try:
        signature.bind_partial(None, **call.values())  # A misspelt name is the cause of a missing one.
        signature.bind(None, **call.values())
    except TypeError as error:
        taken = ", ".join(map(str, list(signature.parameters.values())[1:]))
        cure = f"After the Context it takes: {taken}." if taken else "It takes no parameters."
        raise MapperError(f"strategy {call} cannot be called: {error}. {cure}") from None
    return function


@contextlib.contextmanager
def _as_users_code(call: StrategyCall) -> Iterator[None]:
    """What it prints stays out of a command's JSON, and what it raises is shown from its own first line on."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (MapperError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        plumbing = (__file__, inspect.getfile(inspect.unwrap(user_module)), contextlib.__file__)
        frames = [each for each in report.stack if each.filename not in plumbing and "<frozen" not in each.filename]
        *place, cause = report.format_exception_only() if isinstance(error, SyntaxError) else (_cause(error),)
        trace = "".join([*traceback.StackSummary.from_list(frames).format(), *place]).rstrip()
        raise MapperError(f"strategy {call} raised {cause.strip()}. Correct its code:\n{trace}") from error


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": .")
