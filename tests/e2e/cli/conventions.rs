use super::{build_offline_command, run_offline};
use crate::environment::{EKSPOOL, assert_contains_all, cli::run_command};

#[tokio::test]
async fn usage_error_exits_with_code_1() {
    for args in
        [&["plan"][..], &["plan", "-f", "-", "--colour"], &["status", "--timeout", "1s"], &["retry"], &["import"], &[]]
    {
        let output = run_offline(args, "").await.assert_exit_code(1);
        assert_contains_all(&output.stderr, &["Usage:"]);
        assert_eq!(output.stdout, "");
    }
}

#[tokio::test]
async fn missing_kubeconfig_prints_one_error() {
    let output = run_offline(&["status"], "").await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["set KUBECONFIG"]);
    assert_eq!(output.stderr.lines().count(), 1);
}

#[tokio::test]
async fn binary_works_as_a_kubectl_plugin() {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(EKSPOOL, directory.path().join("kubectl-ekspool")).unwrap();
    let mut kubectl = build_offline_command(sandbox::find_tool("kubectl").unwrap().to_str().unwrap());
    let output = run_command(kubectl.env("PATH", directory.path()).args(["ekspool", "plan", "--help"]), "")
        .await
        .assert_exit_code(0);
    assert_contains_all(&output.stdout, &["Usage: kubectl ekspool plan"]);
}

#[tokio::test]
async fn completions_include_subcommands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains_all(
            &run_offline(&["completions", shell], "").await.assert_exit_code(0).stdout,
            &["doctor", "show-user-data"],
        );
    }
}

#[tokio::test]
async fn closed_stdout_pipe_is_not_an_error() {
    for args in [["completions", "bash"], ["crds", "print"], ["plan", "--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = build_offline_command(EKSPOOL).args(args).stdout(writer).status().await.unwrap();
        assert!(status.success(), "{args:?}: {status}");
    }
}
