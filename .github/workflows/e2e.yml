# Creates and deletes real node groups, which cost money. The "e2e" environment needs these variables:
#   AWS_ROLE_ARN      trusts GitHub's OIDC provider, allows sessions of 3 hours, and has config/iam/policy.json
#                     and what the scenarios themselves call
#   AWS_REGION        the cluster's region
#   EKS_CLUSTER_NAME  an existing EKS cluster
name: e2e

on:
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

# A cancelled run would leave its node groups behind.
concurrency:
  group: e2e
  cancel-in-progress: false

jobs:
  live:
    runs-on: ubuntu-24.04
    environment: e2e
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/rust
      # Build before the credentials start to age.
      - run: make tools && cargo test --workspace --test e2e --no-run
      - run: docker build --tag ekspool/ekspool:e2e .
      - uses: helm/kind-action@v1
        with:
          cluster_name: e2e
      - run: kind load docker-image ekspool/ekspool:e2e --name e2e
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 10800
      - name: Install the chart
        run: |
          kubectl create namespace ekspool-system
          printf '[default]\naws_access_key_id=%s\naws_secret_access_key=%s\naws_session_token=%s\n' \
            "$AWS_ACCESS_KEY_ID" "$AWS_SECRET_ACCESS_KEY" "$AWS_SESSION_TOKEN" |
            kubectl --namespace ekspool-system create secret generic ekspool-aws --from-file=credentials=/dev/stdin
          .tools/bin/helm install ekspool config/chart --namespace ekspool-system --wait \
            --set "image.tag=e2e,aws.credentialsSecret=ekspool-aws,aws.region=$AWS_REGION,claim=all" \
            --set 'standaloneNamespaces[0].name=default'
      - run: KUBECONFIG=$HOME/.kube/config make e2e
        timeout-minutes: 120
        env:
          E2E_EKS_CLUSTER: ${{ vars.EKS_CLUSTER_NAME }}
          E2E_NAMESPACE: default
      - name: Show the pools and the operator's log
        if: failure()
        run: |
          kubectl get awsmanagedmachinepools --all-namespaces --output yaml
          kubectl --namespace ekspool-system logs --selector app.kubernetes.io/name=ekspool --tail=-1 --prefix
      - name: Delete the node groups that are left
        if: always()
        run: kubectl delete awsmanagedmachinepools --all --all-namespaces --timeout=30m
