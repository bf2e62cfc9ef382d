"""The typed Python client.

with Client() as client:
    dataset = client.upload("photos/")
    job = client.submit(dataset.id, budget="10m")
    client.wait(job.id)
    client.download(job.id, "model/")
"""

from cnasv.client.api import Client

__all__ = ["Client"]
