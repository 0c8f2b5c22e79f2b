"""Shows that the check of imports fails on each kind of fault, and passes what is allowed."""

import tempfile
import unittest
from pathlib import Path

import imports

CLEAN = {
    "lib.rs": "mod high; mod low;",
    "high.rs": "use crate::low::{self, A as Renamed};",
    "low/mod.rs": "mod a; mod b; pub use a::A; pub use b::B; pub struct Shared;",
    "low/a.rs": "use super::{B, Shared}; pub struct A;",
    "low/b.rs": "pub struct B;",
}


def faults(changes: dict[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name, code in (CLEAN | changes).items():
            file = Path(folder, name)
            file.parent.mkdir(exist_ok=True)
            file.write_text(code)
        return "\n".join(imports.check(Path(folder), ["high", "low"]))


class Imports(unittest.TestCase):
    def test_a_clean_tree_passes(self) -> None:
        self.assertEqual(faults({}), "")

    def test_comments_strings_and_tests_are_not_imports(self) -> None:
        code = """// crate::high::X
            const TEXT: (char, &str) = ('"', r#"" crate::high::X"#);
            #[cfg(test)] mod tests { fn f() {} use crate::high::X; }"""
        self.assertEqual(faults({"low/b.rs": code}), "")

    def test_an_import_from_above_fails(self) -> None:
        for code in ["use crate::{low::Shared, high::{X}};", "fn f() { super::super::high::f() }"]:
            self.assertIn("above `low`", faults({"low/b.rs": code}), code)

    def test_a_circle_fails_however_it_is_spelled(self) -> None:
        for code in ["use super::a::A;", "use super::A;", "use super::a; fn f(_: a::A) {}", "type T = crate::low::A;"]:
            self.assertIn("an import circle", faults({"low/b.rs": code}), code)

    def test_a_circle_through_the_folders_own_file_fails(self) -> None:
        self.assertIn("an import circle", faults({"low/mod.rs": CLEAN["low/mod.rs"] + "fn f(_: A) {}"}))

    def test_a_module_outside_the_order_fails(self) -> None:
        self.assertIn("`new` is missing", faults({"lib.rs": "mod high; mod low; mod new;", "new.rs": ""}))


if __name__ == "__main__":
    unittest.main()
