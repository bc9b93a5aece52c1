"""Reports the GPU models on which the provider keeps losing to cheaper bids."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from statistics import median

from akash_ext import BidResult, Chain, Coin, Finding, Memory, Remember, Result, counted, recall

_CHEAPER_SHARE = 0.8
_MOST_MODELS = 20


def losing(chain: Chain, memory: Memory, bids: int, tenants: int) -> Iterator[Result]:
    """Evaluates the latest `bids` results of each model and denomination, however old they are."""
    known = recall(memory, "results", list[BidResult])
    results = {result.order: result for result in (*chain.results, *known)}.values()
    groups: dict[tuple[str, str], list[BidResult]] = defaultdict(list)
    for result in sorted(results, key=lambda each: (each.height, each.order), reverse=True):
        if result.gpu_model and result.gpus and result.winning_price.amount:
            groups[result.gpu_model, result.winning_price.denom].append(result)
    latest = {key: group[:bids] for key, group in list(groups.items())[:_MOST_MODELS]}
    yield Remember("results", [result for group in latest.values() for result in group] or None)
    for (model, denom), group in latest.items():
        cheaper = sum(each.winning_price.amount < each.our_price.amount for each in group)
        owners = {each.order.partition("/")[0] for each in group}
        is_evidence = len(group) == bids and len(owners) >= tenants
        if is_evidence and cheaper >= _CHEAPER_SHARE * bids and not any(e.won for e in group):
            yield _finding(model, denom, group)


def _finding(model: str, denom: str, lost: list[BidResult]) -> Finding:
    gap = median(each.our_price.amount / each.winning_price.amount - 1 for each in lost)
    per_gpu = median(each.winning_price.amount / each.gpus for each in lost)
    hourly = Coin(per_gpu, denom).over(timedelta(hours=1))
    return Finding(
        code="losing-on-price",
        key=f"{model} {denom}",
        title="Bids on a GPU model keep losing to cheaper ones",
        severity="warning",
        message=f"The provider lost its last {counted(len(lost), 'bid')} on {model}. At the median "
        f"it asked {gap:.0%} more than the winner, who got {hourly} an hour for each GPU, with the "
        "order's other resources.",
        advice=f"Lower the price of {model} in `price_target_gpu_mappings` of the provider's "
        "chart. Tenants choose freely, so to keep the price, run "
        "`akash-ext dismiss losing-on-price`.",
        details={"model": model, "denom": denom, "median_gap": round(gap, 3)},
        sources=("chain",),
    )
