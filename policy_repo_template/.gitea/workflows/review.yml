# Lints, tests and backtests the rules of each pull request. Set it up in the repository's settings:
#
#   variable  HARNESS_POLICY_SOURCE             required: a git URL or a wheel to install harness-policy from
#   variable  HARNESS_POLICY_MAX_FIRES_PER_DAY  a changed rule that fires more often fails; 20 by default
#   variable  HARNESS_POLICY_PRIVATE            "true" shows the fleet's repos, branches and paths
#   variable  HARNESS_POLICY_ALLOW_UNVERIFIED   "true" passes a changed rule that has no tests or no replay
#   secret    HARNESS_POLICY_JOURNAL_URL        where to fetch a snapshot to backtest on
#   secret    HARNESS_POLICY_JOURNAL_TOKEN      a bearer token for that address, if it needs one
#   secret    HARNESS_POLICY_LABEL_KEY          the content of your label.key, so that labels match your own
#   secret    HARNESS_POLICY_SERVER             in place of a snapshot: the URL of a running `harness serve`
#   secret    HARNESS_POLICY_TOKEN              a token of the tier "read" for that service
#   secret    HARNESS_POLICY_CERTIFICATE        its certificate as PEM, if the runner does not trust it already
#
# A changed rule fails without a snapshot or a server to replay it on, unless you allow that.
name: Review rules

on: pull_request

permissions:
  contents: read
  pull-requests: write

# An older run must not overwrite the comment of a newer one.
concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      # Before the checkout, so that no file of the pull request can stand in for a Python module.
      - name: Install harness-policy
        env:
          SOURCE: ${{ vars.HARNESS_POLICY_SOURCE }}
        run: |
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

      - name: Fetch the journal snapshot
        env:
          JOURNAL_URL: ${{ secrets.HARNESS_POLICY_JOURNAL_URL }}
          JOURNAL_TOKEN: ${{ secrets.HARNESS_POLICY_JOURNAL_TOKEN }}
        run: |
          if [ -z "$JOURNAL_URL" ]; then
            echo "No snapshot: the secret HARNESS_POLICY_JOURNAL_URL is unset, or withheld from a fork."
            exit 0
          fi
          journal="$(mktemp -d)/journal.parquet"
          echo "${JOURNAL_TOKEN:+Authorization: Bearer $JOURNAL_TOKEN}" |
            curl --fail --silent --show-error --location --retry 3 --max-time 600 \
              --header @- --output "$journal" --url "$JOURNAL_URL"
          echo "JOURNAL=$journal" >> "$GITHUB_ENV"

      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: Trust the server's certificate
        env:
          CERTIFICATE: ${{ secrets.HARNESS_POLICY_CERTIFICATE }}
        run: |
          if [ -z "$CERTIFICATE" ]; then exit 0; fi
          # The file replaces the runner's own certificates, which the forge still needs.
          trusted="$(mktemp)"
          printf '%s\n' "$CERTIFICATE" | cat - "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" > "$trusted"
          echo "SSL_CERT_FILE=$trusted" >> "$GITHUB_ENV"

      - name: Review
        env:
          # Not base.sha, which can be older than what the checkout has merged in.
          BASE: ${{ github.event.pull_request.base.ref }}
          MAX_FIRES_PER_DAY: ${{ vars.HARNESS_POLICY_MAX_FIRES_PER_DAY }}
          ALLOW_UNVERIFIED: ${{ vars.HARNESS_POLICY_ALLOW_UNVERIFIED }}
          PRIVATE: ${{ vars.HARNESS_POLICY_PRIVATE }}
          SERVER: ${{ secrets.HARNESS_POLICY_SERVER }}
          HARNESS_POLICY_TOKEN: ${{ secrets.HARNESS_POLICY_TOKEN }}
          HARNESS_POLICY_LABEL_KEY: ${{ secrets.HARNESS_POLICY_LABEL_KEY }}
          GITEA_TOKEN: ${{ secrets.GITEA_TOKEN }}
        run: |
          options=(--base "refs/remotes/origin/$BASE" --max-fires-per-day "${MAX_FIRES_PER_DAY:-20}" --comment)
          if [ -n "${JOURNAL:-}" ]; then
            options+=(--journal "$JOURNAL")
          elif [ -n "$SERVER" ]; then
            options+=(--server "$SERVER")
          fi
          if [ "$PRIVATE" = true ]; then options+=(--private); fi
          if [ "$ALLOW_UNVERIFIED" = true ]; then options+=(--allow-unverified); fi
          harness-policy rules review "${options[@]}"
