"""A submitted job's limit is checked against its pretrained network, not the default one."""

import pytest

from cnasv.errors import ServiceError
from tests.planning.test_pretrained import save_reference_resnet
from tests.service.processes import run_service


def test_the_limit_is_checked_against_the_pretrained_network(shapes_directory, tmp_path):
    save_reference_resnet(tmp_path / "resnet")
    with run_service(tmp_path / "home", {"CNASV_PRETRAINED_DIR": str(tmp_path)}) as service:
        client = service.client()
        dataset = client.upload(shapes_directory)
        client.wait_for_import(dataset.id)
        # The default network would fit this limit.
        with pytest.raises(ServiceError, match="first stage of the pretrained model"):
            client.submit(dataset.id, pretrained="resnet", max_params=2000)
