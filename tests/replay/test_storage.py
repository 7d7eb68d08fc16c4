"""The `ReplayStorage` contract, for both back ends."""

import socket

import numpy as np
import pytest

from rdqn_tf.replay.in_memory_storage import InMemoryStorage
from rdqn_tf.utils import ports
from rdqn_tf.utils.errors import RunError
from tests.support import needs_reverb

DTYPE = np.dtype([("id", np.int64), ("values", np.float32, (3,))])
SAMPLE_SIZE = 20_000
FREQUENCY_TOLERANCE = 0.025  # Seven standard errors, because Reverb cannot be seeded.


def make_sequences(ids):
    return np.array([(i, (i, -i, 0.5)) for i in ids], DTYPE)


@pytest.fixture(params=["memory", pytest.param("reverb", marks=needs_reverb)])
def make_storage(request, tmp_path):
    storages = []

    def open_storage(capacity, priority_exponent=0.0, checkpoint_directory=None, **kwargs):
        arguments = (DTYPE, capacity, priority_exponent)
        if request.param == "memory":
            storage = InMemoryStorage(*arguments, np.random.SeedSequence(0), checkpoint_directory)
        else:
            from rdqn_tf.replay.reverb_storage import ReverbStorage

            scratch_directory = tmp_path / f"scratch_{len(storages)}"
            storage = ReverbStorage(*arguments, scratch_directory, checkpoint_directory, **kwargs)
        storages.append(storage)
        return storage

    yield open_storage
    for storage in storages:
        storage.close()


def assert_sampling_frequencies(storage, expected_by_id):
    ids = storage.sample(SAMPLE_SIZE).sequences["id"]
    frequencies = np.bincount(ids, minlength=len(expected_by_id)) / SAMPLE_SIZE
    np.testing.assert_allclose(frequencies, expected_by_id, atol=FREQUENCY_TOLERANCE)


def test_evicts_the_oldest_and_samples_uniformly(make_storage):
    storage = make_storage(capacity=5)
    storage.add(make_sequences(range(4)), 1.0)
    storage.add(make_sequences(range(4, 7)), 1.0)
    sample = storage.sample(50)
    assert storage.get_size() == 5
    np.testing.assert_array_equal(sample.sequences, make_sequences(sample.sequences["id"]))
    np.testing.assert_allclose(sample.probabilities, 0.2)
    assert_sampling_frequencies(storage, [0, 0, *[0.2] * 5])


def test_samples_by_priority_before_and_after_restoring(make_storage, tmp_path):
    original = make_storage(capacity=3, priority_exponent=0.5)
    original.add(make_sequences(range(3)), 1.0)
    sample = original.sample(300)
    original.add(make_sequences([3]), 16.0)  # Evicts sequence 0, whose update must be ignored.
    original.set_priorities(sample.keys, (sample.sequences["id"] + 1.0) ** 2)
    original.save(tmp_path / "checkpoint")
    expected = np.array([0, 2, 3, 4]) / 9
    for storage in (original, make_storage(3, 0.5, tmp_path / "checkpoint")):
        assert_sampling_frequencies(storage, expected)
        sample = storage.sample(20)
        np.testing.assert_allclose(sample.probabilities, expected[sample.sequences["id"]])


@needs_reverb
@pytest.mark.parametrize("make_storage", ["reverb"], indirect=True)
class TestReverb:
    def test_multi_sequence_items_sample_uniformly_and_restore(self, make_storage, tmp_path):
        original = make_storage(capacity=6, sequences_per_item=3)
        for ids in (range(4), range(4, 5), range(5, 10)):
            original.add(make_sequences(ids), 1.0)
        original.save(tmp_path / "checkpoint")
        for storage in (original, make_storage(6, checkpoint_directory=tmp_path / "checkpoint")):
            sample = storage.sample(50)
            assert (storage.get_size(), len(sample.sequences)) == (6, 50)
            np.testing.assert_array_equal(sample.sequences, make_sequences(sample.sequences["id"]))
            np.testing.assert_allclose(sample.probabilities, np.full(50, 1 / 6))
            assert_sampling_frequencies(storage, [0, 0, 0, *[1 / 6] * 6, 0])

    @pytest.mark.parametrize("sample_size", [1, 3, 6])
    def test_each_index_in_an_item_is_sampled_equally(self, make_storage, sample_size):
        storage = make_storage(capacity=8, sequences_per_item=4)
        storage.add(make_sequences(range(8)), 1.0)
        ids = np.concatenate([storage.sample(sample_size).sequences["id"] for _ in range(40)])
        assert np.bincount(ids % 4).tolist() == [10 * sample_size] * 4

    def test_port_rejects_new_connections_and_stays_reserved(self, make_storage):
        storage = make_storage(3)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", storage.server.port))
        with socket.socket() as second_socket, pytest.raises(OSError, match="in use"):
            second_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            second_socket.bind(("127.0.0.1", storage.server.port))
        storage.add(make_sequences([5]), 1.0)
        assert storage.sample(2).sequences["id"].tolist() == [5, 5]

    def test_startup_and_a_large_insert_write_nothing_to_stderr(self, make_storage, capfd):
        storage = make_storage(capacity=2000)
        storage.add(make_sequences(range(1024)), 1.0)
        assert (storage.get_size(), capfd.readouterr().err) == (1024, "")

    def test_server_stops_if_its_port_cannot_be_restricted(self, make_storage, monkeypatch):
        requested_ports = []

        def raise_permission_error(port, interface):
            requested_ports.append(port)
            raise PermissionError

        monkeypatch.setattr(ports, "bind_to_interface", raise_permission_error)
        with pytest.raises(RunError, match="Could not restrict"):
            make_storage(3)
        assert not list(ports._iterate_port_sockets(requested_ports[0]))
