"""Run an engine's own argument parser, without what only its engine needs.

Standard input has JSON: `folders` to import from, `code` that defines `parser`, and `lines` to parse. The reply is the
last line of output. Packages that are `skipped`, or that are not installed, such as torch, get stand-ins.
"""

import io
import json
import sys
from contextlib import redirect_stderr
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec

ADDED_BY_PLUGINS = ("npu", "mlu", "musa", "hpu")  # to torch, where their being there means that the device is


class Anything:
    """It can be called, subclassed, indexed and used as a decorator. It is false, as a missing GPU is."""

    def __getattr__(self, name):
        if name.startswith("__") or name in ADDED_BY_PLUGINS:
            raise AttributeError(name)
        return Anything()

    def __call__(self, *args, **_):
        return args[0] if len(args) == 1 and callable(args[0]) else self

    def __mro_entries__(self, _):
        takes_anything = dict.fromkeys(("__init__", "__init_subclass__"), lambda *_, **__: None)
        return (type("Base", (), takes_anything),)

    def __iter__(self):
        return iter(())

    def __index__(self):
        return 0

    __getitem__ = __or__ = __ror__ = __enter__ = lambda self, *_: self
    __bool__ = __instancecheck__ = __subclasscheck__ = __exit__ = __lt__ = __ge__ = lambda *_: False


class StandIns(MetaPathFinder, Loader):
    """For the `skipped` packages, and for any that code in `folders` imports and no other finder has."""

    def __init__(self, folders=(), skipped=()):
        self.folders, self.names = tuple(folders), {f"{name}." for name in skipped}

    def find_spec(self, name, path, target=None):
        frame = sys._getframe(1)
        while "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        if path is None and frame.f_code.co_filename.startswith(self.folders):
            self.names.add(f"{name}.")
        return ModuleSpec(name, self, is_package=True) if f"{name}.".startswith(tuple(self.names)) else None

    def exec_module(self, module):
        module.__version__ = "999.0"
        module.__getattr__ = Anything().__getattr__


def parsed(parser, line):
    with redirect_stderr(io.StringIO()) as said:
        try:
            return vars(parser.parse_args(line))
        except SystemExit:
            return said.getvalue().strip().splitlines()[-1]


if __name__ == "__main__":
    asked, defined = json.load(sys.stdin), {}
    sys.path[:1] = asked["folders"]
    sys.meta_path = [StandIns(skipped=asked["skipped"]), *sys.meta_path, StandIns(asked["folders"])]
    exec(asked["code"], defined)
    parser = defined["parser"]
    flags = {flag: action.dest for flag, action in parser._option_string_actions.items()}
    lines = [parsed(parser, line) for line in asked["lines"]]
    print("\n" + json.dumps({"help": parser.format_help(), "flags": flags, "lines": lines}, default=repr))
