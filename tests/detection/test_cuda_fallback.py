"""A CUDA build of onnxruntime on a machine where CUDA does not work."""

import numpy as np
import onnxruntime
import pytest

from eventcone_stages.detection import onnx_session
from eventcone_stages.detection.ism.model_file import load_model
from eventcone_stages.errors import InputError


@pytest.fixture
def install_cuda_build(monkeypatch):
    """Sessions are real and run on the CPU; one that asks for CUDA fails at the given step."""

    def install(failing_step):
        class Session(onnxruntime.InferenceSession):
            def __init__(self, network, options, providers, **keywords):
                self.uses_cuda = onnx_session.CUDA_PROVIDER in providers
                if self.uses_cuda and failing_step == "start":
                    raise RuntimeError("CUDA driver version is insufficient")
                super().__init__(network, options, [onnx_session.CPU_PROVIDER], **keywords)

            def get_providers(self):
                return [onnx_session.CUDA_PROVIDER] * (self.uses_cuda and failing_step != "load") + super().get_providers()

            def run(self, *arguments):
                if self.uses_cuda and failing_step == "run":
                    raise RuntimeError("cuDNN is unavailable")
                return super().run(*arguments)

        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcublas.so"))
        providers = [onnx_session.CUDA_PROVIDER, onnx_session.CPU_PROVIDER]
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)

    yield install
    onnx_session._preload_cuda_libraries.cache_clear()
    onnx_session._warn_cuda_unusable.cache_clear()


@pytest.fixture(scope="module")
def image():
    return np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


def run_network(model, image):
    return model.session.run(None, {"pixels": np.pad(image, ((0, 0), (0, 0), (0, 1)))[None]})[0]


@pytest.mark.parametrize(("failing_step", "cause"), [("load", "libcublas"), ("start", "driver"), ("run", "cuDNN")])
def test_unusable_cuda_selects_quantised_network_and_warns_once(install_cuda_build, image, caplog, failing_step, cause):
    expected = run_network(load_model(), image)
    install_cuda_build(failing_step)
    for _ in range(2):
        np.testing.assert_array_equal(run_network(load_model(), image), expected)
    assert len(caplog.messages) == 1
    assert cause in caplog.messages[0]


def test_usable_cuda_selects_float_network(install_cuda_build, image, caplog):
    quantised_output = run_network(load_model(), image)
    install_cuda_build(None)
    model = load_model()
    assert model.session.uses_cuda
    assert not np.array_equal(run_network(model, image), quantised_output)
    assert not caplog.messages


def test_invalid_network_is_not_reported_as_cuda_failure(install_cuda_build, caplog):
    install_cuda_build(None)
    with pytest.raises(InputError, match="not an ONNX network"):
        onnx_session.open_network(b"weights", 1)
    assert not caplog.messages
