"""Other ways to read every pod once. `python peers.py NAME COUNT` ends when it has seen COUNT."""

import os
import sys
import threading


def informer(count):
    from kubernetes import client, config
    from kubernetes.informer import SharedInformer

    config.load_kube_config()
    seen = threading.Semaphore(0)
    shared = SharedInformer(client.CoreV1Api().list_pod_for_all_namespaces)
    shared.add_event_handler("ADDED", lambda _: seen.release())
    shared.start()
    for _ in range(count):
        seen.acquire()


def kopf_handler(count):
    import kopf

    seen = set()

    @kopf.on.event("pods")
    async def count_pods(uid, **_):
        seen.add(uid)
        if len(seen) == count:
            os._exit(0)

    kopf.run(standalone=True, clusterwide=True)
    sys.exit("kopf stopped before it had seen every pod")


if __name__ == "__main__":
    {"informer": informer, "kopf": kopf_handler}[sys.argv[1]](int(sys.argv[2]))
    # Tidying up is no part of reading.
    os._exit(0)
