import pytest
import torch

from twm_hf import WorkingMemory

from . import gradient_step

pytestmark = pytest.mark.slow


def test_gradients_in_two_processes_match_single_process(encoder, manifest, launch, tmp_path):
    launch(gradient_step.__file__, encoder("siglip"), manifest, tmp_path, 2)
    distributed_gradients = torch.load(tmp_path / "results.pt")
    for modality, module_name in (("text", "text_model"), ("audio", "audio_engine")):
        expected = gradient_step.compute_gradients(encoder("siglip"), manifest, tmp_path, 1, modality)
        assert any(gradient.abs().max() > 0.01 for name, gradient in expected.items() if module_name in name)
        torch.testing.assert_close(distributed_gradients[modality], expected, atol=5e-4, rtol=2e-3)


@pytest.mark.parametrize(("config_fixture", "expected_batch_size"), [("config_path", 16), ("moment_config_path", 8)])
def test_train_script_under_accelerate_doubles_batch_size(
    config_fixture, expected_batch_size, python, rendezvous_environment, request, tmp_path
):
    config_path = request.getfixturevalue(config_fixture)
    launcher_arguments = [
        *("-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2", "--num_machines", "1"),
        *("--main_process_ip", rendezvous_environment["MASTER_ADDR"]),
        *("--main_process_port", rendezvous_environment["MASTER_PORT"]),
    ]
    python(*launcher_arguments, request.config.rootpath / "scripts/train.py", config_path, **rendezvous_environment)
    (run,) = WorkingMemory.from_pretrained(tmp_path / "run").model.config.training_runs
    assert run["settings"]["Batch size"] == expected_batch_size
