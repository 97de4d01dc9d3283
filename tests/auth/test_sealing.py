from workyard.auth.sealing import Sealer


def test_only_the_same_key_opens_an_undamaged_file_under_its_own_name():
    sealer, content = Sealer(b"one"), b"TOKEN=hunter2"
    tag = sealer.tag(content)
    sealed = sealer.seal(content, tag)
    assert b"hunter2" not in sealed and Sealer(b"one").unseal(sealed, tag) == content
    assert Sealer(b"two").unseal(sealed, tag) is None and Sealer(b"two").tag(content) != tag
    assert sealer.unseal(sealed, sealer.tag(b"other")) is None
    assert [sealer.unseal(cut, tag) for cut in (sealed[:-1], sealed[:5], b"")] == [None] * 3
