import image_advice

from akash_ext import PublishEvent
from akash_ext.testing import Replay, make_pod
from akash_ext_pod_status import PodStatus


def test_only_vllm_gets_the_advice_and_its_first_event_has_it():
    replay = Replay({"pod-status": PodStatus(), "advice": image_advice})
    replay.exit(make_pod("llm-0", image="vllm/vllm-openai:v0.6.3"), 137, "OOMKilled")
    replay.exit(make_pod("web-0", image="nginx"), 137, "OOMKilled")

    told = [event for event in replay.done(PublishEvent) if event.reason == "ContainerExited"]
    assert [(event.service, "--swap-space" in event.note) for event in told] == [
        ("llm", True),
        ("web", False),
    ]
    assert [exit.diagnosed_by for exit in replay.lease().history] == ["advice", None]
