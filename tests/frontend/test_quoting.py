import gast

from ast_xform.frontend.naming import Names
from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import constant, name, quote, quote_expr


def test_parts_of_every_kind():
    tree = quote(
        """
        def f(first, rest):
            body
            pair = g(rest, k=value)
            return rest
        """,
        f="step",
        first="x",
        rest=["a", name("b")],
        body=quote("u = 1\nv = 2"),
        pair=["p", "q"],
        value=constant(2.5),
    )
    assert to_source(tree) == (
        "def step(x, a, b):\n    u = 1\n    v = 2\n    p, q = g(a, b, k=2.5)\n    return a, b"
    )


def test_contexts_follow_the_slot():
    (assign,) = quote("x = x", x=quote_expr("(a, *b, c[i])"))
    a, star, item = assign.targets[0].elts
    assert {type(node.ctx) for node in (a, star, star.value, item)} == {gast.Store}
    assert type(item.value.ctx) is type(assign.value.elts[0].ctx) is gast.Load


def test_no_node_is_shared_and_parts_are_not_filled_again():
    part = quote_expr("x + 1")
    trees = [part, quote_expr("x * x", x=part), quote_expr("x * x", x=part)]
    nodes = [node for tree in trees for node in gast.walk(tree)]
    assert len(set(nodes)) == len(nodes)
    assert to_source(trees[2]) == "(x + 1) * (x + 1)"


def test_fresh_names():
    names = Names(["x", "x_2"])
    hints = ["x", "x", "y", "for", "a.b", "<lambda>", "2d", "", "ﬁ", "fi"]
    expected = ["x_1", "x_3", "y", "for_1", "a_b", "lambda_1", "v2d", "v", "fi", "fi_1"]
    assert [names.fresh(hint) for hint in hints] == expected
