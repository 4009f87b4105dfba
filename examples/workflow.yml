# Copy this to .github/workflows/. It needs no GPU.
# Set the variable CUDAINSTR_GIT to cudainstr's git URL, and make the baseline with
#   cudainstr profile app.cu --device cpu --json memory-baseline.json
name: memory
on: [push, pull_request]
permissions:
  contents: read
  security-events: write
jobs:
  memory:
    runs-on: ubuntu-latest
    container: rust:bookworm
    steps:
      - uses: actions/checkout@v4
      - name: Install cudainstr
        env:
          SOURCE: ${{ vars.CUDAINSTR_GIT }}
        run: |
          apt-get update && apt-get install -y clang-22 python3-pip
          cargo install --locked --git "$SOURCE" cudainstr
          cudainstr setup
      - name: Memory errors and races
        run: cudainstr check app.cu --device cpu --sarif findings.sarif
      - if: ${{ !cancelled() }}
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: findings.sarif
      - name: No new waste
        run: |
          cudainstr profile app.cu --device cpu -o new.citrace
          cudainstr report new.citrace -o memory.html
          cudainstr diff memory-baseline.json new.citrace --max-excess-sectors 1% --max-bank-conflicts 0
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: memory-report
          path: memory.html
