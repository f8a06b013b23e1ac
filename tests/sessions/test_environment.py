"""The variables and the interface that a session gives its workers."""

from dataclasses import replace

import pytest

from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.sessions.environment import pair_interface, session_settings, shared_settings
from nccl_exporter.sessions.forkserver import SessionError
from nccl_exporter.sessions.rendezvous import Rendezvous
from tests.support.sessions import plan_of

GPUS = tuple(Device(f"gpu{n}", nics=(f"mlx5_{n}:1",)) for n in range(3))
NODE = Inventory("nccl", GPUS)


def settings(devices=GPUS, env=None, **plan):
    return session_settings(plan_of(NODE, [], "ab", **plan), devices, NODE, env or {})


def interface(inventory=NODE, given="", **env):
    return pair_interface(inventory, GPUS[0], given, env, Rendezvous.remote("127.0.0.1", 1))


def test_only_a_session_via_nvlink_takes_it_between_nodes():
    assert settings(env={"NCCL_MNNVL_ENABLE": "1"})["NCCL_MNNVL_ENABLE"] == "0"
    assert settings(via="nic")["NCCL_MNNVL_ENABLE"] == "0"
    assert settings(via="nvlink")["NCCL_MNNVL_ENABLE"] == "1"


def test_a_session_on_some_gpus_sees_only_their_nics():
    env = {"NCCL_IB_HCA": "mlx5"}
    assert settings(env=env)["NCCL_IB_HCA"] == "mlx5"
    assert settings(GPUS[::2], env)["NCCL_IB_HCA"] == "=mlx5_0:1,mlx5_2:1"
    assert settings([GPUS[0], Device("gpu1")], env)["NCCL_IB_HCA"] == "mlx5"


def test_nccl_takes_the_daemons_route_unless_it_has_a_choice_to_make():
    assert interface() == "lo"
    assert interface(NCCL_SOCKET_IFNAME="nope,l") == ""
    assert interface(given="lo", NCCL_SOCKET_IFNAME="nope") == "lo"
    assert interface(replace(NODE, several_tcp_nics=True)) == ""


@pytest.mark.parametrize(
    ("backend", "value"), [("nccl", "nope"), ("nccl", "=l"), ("gloo", "l"), ("gloo", "lo,nope")]
)
def test_an_interface_that_does_not_exist_is_found_beforehand(backend, value):
    with pytest.raises(SessionError) as caught:
        interface(Inventory(backend), **{f"{backend.upper()}_SOCKET_IFNAME": value})
    assert caught.value.problem == "no_interface"


def test_only_what_both_ends_must_agree_on_is_shared():
    shared = "ALGO PROTO NET BUFFSIZE P2P_NET_CHUNKSIZE MIN_NCHANNELS NCHANNELS_PER_NET_PEER"
    own = "SOCKET_IFNAME IB_HCA IB_GID_INDEX DEBUG NET_PLUGIN NET_GDR_LEVEL TOPO_FILE"
    env = {f"NCCL_{name}": "1" for name in f"{shared} {own}".split()} | {"NCCL_MAX_CTAS": ""}
    assert list(shared_settings(env)) == [f"NCCL_{name}" for name in shared.split()]
