"""Makes one small change at a time to the rules, and lists the changes that their tests do not notice.

The checkout is never edited: each mutant is imported from memory, in a forked process.
"""

import ast
import copy
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

ROOT = Path(__file__).parent.parent
SWAPS = {ast.And: ast.Or, ast.Or: ast.And, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Is: ast.IsNot, ast.IsNot: ast.Is}
SWAPS |= {ast.In: ast.NotIn, ast.NotIn: ast.In, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Lt: ast.LtE, ast.LtE: ast.Lt}
NO_RULES = {"__init__", "examples", "finding", "judge", "registry", "replaying", "rulebook", "user_rules"}
SECONDS_FOR_A_MUTANT = 120


def mutants(tree):
    for index, node in enumerate(ast.walk(tree)):
        is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        if not (is_negation or isinstance(node, ast.BoolOp | ast.Compare)):
            continue
        mutant = copy.deepcopy(tree)
        target = list(ast.walk(mutant))[index]
        if is_negation:
            target.operand = ast.UnaryOp(ast.Not(), target.operand)
        elif isinstance(target, ast.BoolOp):
            target.op = SWAPS[type(target.op)]()
        else:
            target.ops[-1] = SWAPS[type(target.ops[-1])]()
        yield f"{node.lineno}: {ast.unparse(target)}", ast.fix_missing_locations(mutant)


def run_tests(file, tree):
    import signal

    import pytest

    original = SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda self, name: (
        compile(tree, self.path, "exec") if Path(self.path) == file else original(self, name)
    )
    signal.alarm(SECONDS_FOR_A_MUTANT)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-xq", "--assert=plain", "--tb=no", "-p", "no:cacheprovider", "-k", "not explains_itself"]
    return pytest.main([*options, str(ROOT / "tests" / "rules")])


def passes(file, tree):
    if (child := os.fork()) == 0:
        os._exit(run_tests(file, tree))
    return os.waitpid(child, 0)[1] == 0


def main(names):
    # Imported once here, and not in every child.
    for module in ("anthropic", "hypothesis", "pytest", "httpx2", "yaml", "click", "freezegun"):
        __import__(module)
    files = [file for file in sorted((ROOT / "replay" / "rules").glob("*.py")) if file.stem not in NO_RULES]
    made = survived = 0
    for file in (file for file in files if not names or file.stem in names):
        tree = ast.parse(file.read_text("utf-8"))
        if not passes(file, tree):
            sys.exit(f"the tests fail with {file.name} unchanged")
        for description, mutant in mutants(tree):
            made += 1
            if passes(file, mutant):
                survived += 1
                print(f"not noticed: {file.name}:{description}", flush=True)
    print(f"the tests noticed {made - survived} of {made} changes")


if __name__ == "__main__":
    main(sys.argv[1:])
