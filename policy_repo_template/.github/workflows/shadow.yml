# Reports each day on the rules in shadow, and fails on a noisy one before it goes active. Set it up in the
# repository's settings:
#
#   variable  HARNESS_POLICY_SOURCE             with a server: a git URL or a wheel to install harness-policy from
#   variable  HARNESS_POLICY_MAX_FIRES_PER_DAY  a rule in shadow that fires more often fails; 20 by default
#   variable  HARNESS_POLICY_PRIVATE            "true" shows the fleet's repos, branches and paths
#   secret    HARNESS_POLICY_SERVER             the URL of a running `harness serve`; without it nothing is checked
#   secret    HARNESS_POLICY_TOKEN              a token of the tier "read" for that service
#   secret    HARNESS_POLICY_CERTIFICATE        its certificate as PEM, if the runner does not trust it already
name: Watch rules in shadow

on:
  schedule:
    - cron: "17 6 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  shadow:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install harness-policy
        env:
          SOURCE: ${{ vars.HARNESS_POLICY_SOURCE }}
          SERVER: ${{ secrets.HARNESS_POLICY_SERVER }}
        run: |
          if [ -z "$SERVER" ]; then exit 0; fi
          if [ -z "$SOURCE" ]; then
            echo "::error::Set the repository variable HARNESS_POLICY_SOURCE to where harness-policy is installed from: git+https://HOST/OWNER/harness-policy@COMMIT, or the URL of its wheel."
            exit 1
          fi
          case "$SOURCE" in
            git+* | *.whl | *.whl[#?]*) ;;
            *://*) SOURCE="git+$SOURCE" ;;
            *)
              echo "::error::HARNESS_POLICY_SOURCE must be a git URL or a wheel. harness-policy is not on PyPI, so a bare name would install someone else's package."
              exit 1
              ;;
          esac
          # The package carries the versions of its dependencies that it was tested with.
          python -m pip install --quiet --no-deps -- "$SOURCE"
          tested="$(mktemp)"
          python -c 'from importlib.metadata import distribution; print(distribution("harness-policy").read_text("extra_metadata/constraints.txt") or "")' > "$tested"
          python -m pip install --quiet --constraint "$tested" -- "$SOURCE"

      - name: Trust the server's certificate
        env:
          CERTIFICATE: ${{ secrets.HARNESS_POLICY_CERTIFICATE }}
        run: |
          if [ -z "$CERTIFICATE" ]; then exit 0; fi
          # The file replaces the runner's own certificates, which the forge still needs.
          trusted="$(mktemp)"
          printf '%s\n' "$CERTIFICATE" | cat - "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" > "$trusted"
          echo "SSL_CERT_FILE=$trusted" >> "$GITHUB_ENV"

      - name: Report
        env:
          SERVER: ${{ secrets.HARNESS_POLICY_SERVER }}
          HARNESS_POLICY_TOKEN: ${{ secrets.HARNESS_POLICY_TOKEN }}
          MAX_FIRES_PER_DAY: ${{ vars.HARNESS_POLICY_MAX_FIRES_PER_DAY }}
          PRIVATE: ${{ vars.HARNESS_POLICY_PRIVATE }}
        run: |
          if [ -z "$SERVER" ]; then
            echo "Nothing to check: the secret HARNESS_POLICY_SERVER is not set."
            exit 0
          fi
          options=(--server "$SERVER" --max-fires-per-day "${MAX_FIRES_PER_DAY:-20}")
          if [ "$PRIVATE" = true ]; then options+=(--private); fi
          harness-policy rules shadow "${options[@]}"
