# Comments on each pull request with its plan. Copy it to .github/workflows/ in the repository that has your pools, and
# set these variables there (see docs/gitops.md):
#   AWS_ROLE_ARN        trusts GitHub's OIDC provider, and has config/iam/plan-policy.json
#   AWS_REGION          the management cluster's region
#   MANAGEMENT_CLUSTER  the EKS cluster in which the operator runs
#   EKSPOOL_REPOSITORY  the GitHub repository with ekspool's releases, as OWNER/NAME
#   EKSPOOL_VERSION     the operator's version, such as v0.1.0
name: ekspool plan

on:
  pull_request:
    paths: ["pools/**"]

permissions:
  contents: read
  id-token: write
  pull-requests: write

concurrency:
  group: ekspool-plan-${{ github.ref }}
  cancel-in-progress: true

jobs:
  plan:
    # A pull request from a fork gets no OIDC token.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Install ekspool
        env:
          REPOSITORY: ${{ vars.EKSPOOL_REPOSITORY }}
          VERSION: ${{ vars.EKSPOOL_VERSION }}
        run: |
          gh release download "$VERSION" --repo "$REPOSITORY" --pattern '*-linux-amd64.tar.gz' --dir "$RUNNER_TEMP"
          tar -xzf "$RUNNER_TEMP"/ekspool-*-linux-amd64.tar.gz -C "$RUNNER_TEMP" ekspool
          echo "$RUNNER_TEMP" >>"$GITHUB_PATH"
      - name: Validate
        run: ekspool validate -f pools/
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: aws eks update-kubeconfig --name "$CLUSTER"
        env:
          CLUSTER: ${{ vars.MANAGEMENT_CLUSTER }}
      - name: Plan
        # Use the selector with which you prune. Exit code 2 means that there are changes.
        run: |
          ekspool plan -f pools/ --prune --selector app.kubernetes.io/part-of=pools -o markdown >"$RUNNER_TEMP/plan.md" ||
            test $? -eq 2
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          PULL_REQUEST: ${{ github.event.number }}
          RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        run: |
          plan=$RUNNER_TEMP/plan.md comment=$RUNNER_TEMP/comment.md
          test -s "$plan" || printf '## ekspool plan\n\nThe plan failed: see %s\n' "$RUN_URL" >"$plan"
          cat "$plan" >>"$GITHUB_STEP_SUMMARY"
          cp "$plan" "$comment"
          # A comment has at most 65,536 characters. The first three lines contain the totals.
          if (($(wc -c <"$plan") > 65000)); then
            printf '%s\n\nThe whole plan is at %s\n' "$(head -n 3 "$plan")" "$RUN_URL" >"$comment"
          fi
          gh pr comment "$PULL_REQUEST" --body-file "$comment" --edit-last --create-if-none
