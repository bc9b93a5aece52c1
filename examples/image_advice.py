"""Tell a vLLM tenant what its exit code 137 most often means."""

from akash_ext import Diagnosis, Exit, hookimpl


@hookimpl
def diagnose(exit: Exit) -> Diagnosis | None:
    if "vllm/vllm-openai" not in exit.image or exit.oom == "no":
        return None
    sure = "" if exit.oom == "yes" else "probably "
    return Diagnosis(
        cause=f"vLLM {sure}ran out of host memory, which it needs besides the GPU's.",
        side="tenant" if exit.oom == "yes" else "unknown",
        next_step="Raise the service's memory in your SDL, or lower --swap-space.",
    )
