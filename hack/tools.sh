#!/usr/bin/env bash
# Installs each PROGRAM, or everything that the tests need, into DIRECTORY. Programs in KUBEBUILDER_ASSETS are skipped.
set -euo pipefail

dir=${1:?usage: tools.sh DIRECTORY [PROGRAM...]}
shift
kubernetes=1.34.3
helm=4.2.0
kustomize=5.8.1
actionlint=1.7.12
shellcheck=0.11.0
# conda-forge's etcd is older than the one that this Kubernetes ships with.
etcd_conda=3.4.16
etcd_release=3.6.5
prometheus_release=3.5.0

exit_with_error() {
  echo "tools: $*" >&2
  exit 1
}

get_conda_package() {
  case $1 in
    etcd) echo "etcd=$etcd_conda" ;;
    kube-*) echo "kubernetes-server=$kubernetes" ;;
    kubectl) echo "kubernetes-client=$kubernetes" ;;
    helm) echo "kubernetes-helm=$helm" ;;
    kustomize) echo "kustomize=$kustomize" ;;
    actionlint) echo "actionlint=$actionlint" ;;
    shellcheck) echo "shellcheck=$shellcheck" ;;
    *) exit_with_error "unknown program $1" ;;
  esac
}

install_from_conda() {
  local tool packages=()
  for tool in "$@"; do packages+=("$(get_conda_package "$tool")"); done
  # A separate prefix, because micromamba rejects a directory that contains other files.
  local verb=create
  [[ -d $dir/conda/conda-meta ]] && verb=install
  micromamba "$verb" --yes --quiet --prefix "$dir/conda" --override-channels --channel conda-forge "${packages[@]}"
  for tool in "$@"; do ln -sf "../conda/bin/$tool" "$dir/bin/$tool"; done
}

# download URL CHECKSUM_URL: saves the verified file in $scratch. The checksums are a single hash or a list.
download() {
  local file=${1##*/} expected actual
  curl --fail --silent --show-error --location --retry 3 --output "$scratch/$file" "$1"
  expected=$(curl --fail --silent --show-error --location --retry 3 "$2" |
    awk -v file="$file" 'NF == 1 || $2 == file { print $1 }')
  actual=$(python3 -c 'import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())' <"$scratch/$file")
  [[ $actual == "$expected" ]] || exit_with_error "$1 has the checksum $actual, not $expected"
}

# unpack URL CHECKSUM_URL MEMBER
unpack() {
  download "$1" "$2"
  tar -xzf "$scratch/${1##*/}" -C "$scratch" "$3"
  install "$scratch/$3" "$dir/bin/"
}

install_from_releases() {
  local os arch tool url archive
  os=$(uname -s | tr '[:upper:]' '[:lower:]')
  arch=$(uname -m | sed -e s/x86_64/amd64/ -e s/aarch64/arm64/)
  for tool in "$@"; do
    [[ $os == linux || ! $tool =~ ^(etcd|kube-) ]] ||
      exit_with_error "$tool can be downloaded for Linux only: install micromamba, or put it in KUBEBUILDER_ASSETS"
    case $tool in
      etcd)
        url=https://github.com/etcd-io/etcd/releases/download/v$etcd_release
        unpack "$url/etcd-v$etcd_release-$os-$arch.tar.gz" "$url/SHA256SUMS" "etcd-v$etcd_release-$os-$arch/etcd"
        ;;
      kube*)
        url=https://dl.k8s.io/release/v$kubernetes/bin/$os/$arch/$tool
        download "$url" "$url.sha256"
        install "$scratch/$tool" "$dir/bin/"
        ;;
      helm)
        url=https://get.helm.sh/helm-v$helm-$os-$arch.tar.gz
        unpack "$url" "$url.sha256sum" "$os-$arch/helm"
        ;;
      kustomize)
        url=https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv$kustomize
        unpack "$url/kustomize_v${kustomize}_${os}_$arch.tar.gz" "$url/checksums.txt" kustomize
        ;;
      actionlint)
        url=https://github.com/rhysd/actionlint/releases/download/v$actionlint/actionlint_$actionlint
        unpack "${url}_${os}_$arch.tar.gz" "${url}_checksums.txt" actionlint
        ;;
      shellcheck)
        # Its releases have no checksum file.
        command -v shellcheck >/dev/null || exit_with_error "install shellcheck with your package manager, or install micromamba"
        ;;
      promtool)
        url=https://github.com/prometheus/prometheus/releases/download/v$prometheus_release
        archive=prometheus-$prometheus_release.$os-$arch
        unpack "$url/$archive.tar.gz" "$url/sha256sums.txt" "$archive/promtool"
        ;;
    esac
  done
}

# conda-forge's Prometheus has no promtool. The package is only unpacked, which needs no root and starts no server.
install_promtool_from_apt() {
  local package options=(-qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o APT::Sandbox::User=root)
  mkdir -p "$scratch/lists/partial"
  apt-get "${options[@]}" update || return
  # Debian 12 has the program in the server's package, and later releases have a separate one.
  for package in promtool prometheus; do
    (cd "$scratch" && apt-get "${options[@]}" download "$package" 2>/dev/null) || continue
    dpkg-deb --extract "$scratch/${package}"_*.deb "$scratch/package" &&
      install "$scratch/package/usr/bin/promtool" "$dir/bin/"
    return
  done
  return 1
}

mkdir -p "$dir/bin"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
missing=()
programs=("$@")
(($#)) || programs=(etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm kustomize)
for tool in "${programs[@]}"; do
  [[ -x $dir/bin/$tool || (-n ${KUBEBUILDER_ASSETS:-} && -x $KUBEBUILDER_ASSETS/$tool) ]] || missing+=("$tool")
done
if ((${#missing[@]})); then
  echo "Installing ${missing[*]} into $dir"
  if command -v micromamba >/dev/null; then
    install_from_conda "${missing[@]}"
  else
    install_from_releases "${missing[@]}"
  fi
fi

(($# == 0)) || exit 0

if [[ ! -x $dir/bin/promtool ]]; then
  echo "Installing promtool into $dir"
  { command -v apt-get >/dev/null && install_promtool_from_apt; } || install_from_releases promtool
fi

# Pinned, because the simulator is tested against botocore's models. The link is created last, so that an interrupted
# install is retried.
if [[ ! -x $dir/bin/aws ]]; then
  echo "Installing boto3, the AWS CLI and moto into $dir/venv"
  python3 -m venv "$dir/venv"
  "$dir/venv/bin/python" -m pip install --quiet boto3==1.45.11 botocore==1.45.11 awscli==1.46.3 'moto[server]==5.2.7'
  ln -sf ../venv/bin/aws "$dir/bin/aws"
fi
