"""MkDocs hooks. The site mirrors the repository, so that links work in both, and adds a reference page a module."""

import types
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import jaxminimax

ROOT = Path(__file__).parents[1]
PUBLISHED = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/**/*.*", "examples/*.toml", "notebooks/*.ipynb"]
# Classes whose other documented members are internal.
MEMBERS = {"jm.losses.Loss": "[__call__]", "jm.Game": "false"}


class Doctests(griffe.Extension):
    """Griffe shows a section as code only if its title is plural."""

    def on_instance(self, *, obj: griffe.Object, **details: object) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")


class Dataclasses(griffe.Extension):
    """Tell Griffe that `settings` and `built_in` make dataclasses, and that `ranged` makes a field."""

    def on_class_instance(self, *, cls: griffe.Class, **details: object) -> None:
        if any(str(decorator.value) in ("settings", "built_in") for decorator in cls.decorators):
            cls.decorators.append(griffe.Decorator(griffe.ExprName("dataclasses.dataclass"), lineno=0, endlineno=0))

    def on_attribute_instance(self, *, attr: griffe.Attribute, **details: object) -> None:
        if isinstance(call := attr.value, griffe.ExprCall) and str(call.function) == "ranged":
            attr.value = next((given.value for given in call.arguments if isinstance(given, griffe.ExprKeyword)), None)


def reference(module: types.ModuleType) -> Iterator[tuple[str, str]]:
    """The title and text of a page for a module, and for each module that it exports."""
    title = module.__name__.replace("jaxminimax", "jm")
    exports = {f"{title}.{name}": getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    entries = [
        f"::: {value.__module__}.{value.__name__}\n    options: {{members: {MEMBERS.get(name, 'null')}}}"
        for name, value in exports.items()
        if not isinstance(value, types.ModuleType)
    ]
    yield title, "\n\n".join([f"# {title}", (module.__doc__ or "").partition("\n")[0], *entries])
    for value in exports.values():
        if isinstance(value, types.ModuleType):
            yield from reference(value)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    kept = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT).as_posix() for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern))]
    mirrored = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    pages = [File.generated(config, f"reference/{title}.md", content=text) for title, text in reference(jaxminimax)]
    config.nav = [*config.nav, {"Reference": [page.src_uri for page in pages]}]
    return Files([*kept, *mirrored, *pages])
