"""The manifests fit Kubernetes' own schemas, and use flags that exist."""

import re
import shutil

from harness import SOURCE, attempt, check_flags, need, run, scratch

need("./dev rehearse", "kubernetes-validate")
with scratch() as folder:
    shutil.copytree(SOURCE / "deploy/kubernetes", folder, dirs_exist_ok=True)
    names = re.findall(r"- (\S+\.yaml)", (folder / "kustomization.yaml").read_text())
    assert {*names, "kustomization.yaml"} == {file.name for file in folder.glob("*.yaml")}
    text = "---\n".join((folder / name).read_text() for name in names)
    server = "---\n" + (folder / "serve/serve.yaml").read_text()
    commands = re.findall(r"args: \[([^]]*)\]", text + server)
    assert len(commands) == 3
    for command in commands:
        check_flags(re.split(r",\s+", command))

    if shutil.which("kubectl"):
        (folder / "token").write_text("only-for-this-check")
        text = run("kubectl", "kustomize", folder)
        assert text.count("secretName: lockstep-token-") == 2, "both pods mount the generated secret"
    text += server
    (folder / "all.yaml").write_text(text)
    report = run("kubernetes-validate", "--strict", folder / "all.yaml")
    print(report)
    assert report.count(" passed for ") == len(re.findall(r"^kind:", text, re.M))

    (folder / "misspelt.yaml").write_text(text.replace("readinessProbe", "readynessProbe"))
    assert attempt("kubernetes-validate", "--strict", folder / "misspelt.yaml").returncode != 0
