"""Which changes to a `per=` function make the keys of waiting runs be computed again."""

import pytest

from actors import App, Limit


def keyed_by(source):
    module = {}
    exec(source, module)

    def charge(account: int): ...

    return App("shop").task(charge, limit=Limit("bank", running=1, per=module["per"])).terms.keyed_by


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        ("per = lambda account: account {} 10", "//", "%"),
        ("per = lambda account: account % {}", "10", "20"),
        ("per = lambda account: account {} 10", "<", ">"),
        ("per = lambda account: str(account).{}()", "lower", "upper"),
        ("per = lambda account: sum(int(digit) * {} for digit in str(account))", "2", "3"),
        ("def shard(number): return number % {}\nper = lambda account: shard(account)", "10", "20"),
        ("def per(account): return per(account // {}) if account > 9 else account", "10", "100"),
    ],
)
def test_a_change_to_what_a_function_computes_is_noticed(source, before, after):
    assert keyed_by(source.format(before)) == keyed_by(source.format(before)) != keyed_by(source.format(after))


def test_a_comment_a_docstring_or_a_new_place_in_the_file_is_no_change():
    plain = "def per(account):\n    return account % 10"
    explained = '\n\ndef per(account):\n    """The shard."""\n    return account % 10  # we have ten'
    assert keyed_by(plain) == keyed_by(explained)
