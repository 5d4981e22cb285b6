"""What a release has offered stays on offer. To list it: python -m tests.released.test_surface"""

import inspect
from importlib import import_module
from pathlib import Path

from untildone.cli import application

MODULES = ["", ".events", ".testing", ".models", ".models.react", ".workflow", ".evals", ".world"]


def described(name, thing):
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return [name]
    parameters = [p for p in inspect.signature(thing).parameters if p[0] != "_" and p != "self"]
    return [" ".join([name, *parameters])]


def python_names():
    for module in (import_module(f"untildone{each}") for each in MODULES):
        for name in module.__all__:
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            yield from described(path, thing)
            if inspect.isclass(thing):
                for member, value in inspect.getmembers(thing):
                    ours = inspect.isfunction(getattr(value, "__func__", value))
                    if member[0] != "_" and (ours or isinstance(value, property)):
                        yield from described(f"{path}.{member}", value)


def commands():
    app = application()
    for command in app:
        if not command.startswith("-"):
            arguments = app[command].assemble_argument_collection()
            flags = [n for each in arguments if each.show for n in each.names if n[0] == "-"]
            yield " ".join([f"untildone:{command}", *flags])


def offered():
    return [*python_names(), *commands()]


def test_no_released_name_argument_or_flag_is_gone():
    def pairs(lines):
        return {(line.split()[0], word) for line in lines for word in line.split()}

    released = Path(__file__).with_name("surface.txt").read_text().splitlines()
    assert pairs(released) - pairs(offered()) == set()


if __name__ == "__main__":
    print("\n".join(offered()))
