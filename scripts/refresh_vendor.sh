#!/bin/sh
# Replaces the dashboard's third-party files with those of the versions pinned here. Needs npm.
set -eu

vendor="$(cd "$(dirname "$0")/.." && pwd)/services/cnasv/gateway/static/vendor"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"

# take FOLDER PACKAGE@VERSION FILE...
take() {
    folder="fresh/$1" package="$2"
    shift 2
    rm -rf package
    tar -xzf "$(npm pack --silent "$package")"
    mkdir -p "$folder"
    echo "$package" > "$folder/VERSION"
    for file; do
        # Source maps are left out, and a browser cannot resolve the bare name "preact".
        sed -e '/^\/\/# sourceMappingURL=/d' -e 's|/\*# sourceMappingURL=.*\*/||' \
            -e 's|from"preact"|from"./preact.mjs"|' "package/$file" > "$folder/$(basename "$file")"
    done
}

take preact preact@11.3.0 LICENSE dist/preact.mjs hooks/dist/hooks.mjs
take htm htm@3.1.1 LICENSE dist/htm.mjs
take echarts echarts@6.1.0 LICENSE NOTICE licenses/LICENSE-d3 dist/echarts.common.min.js
take dagre @dagrejs/dagre@3.1.5 LICENSE dist/dagre.esm.js.LEGAL.txt dist/dagre.esm.js
take swagger-ui swagger-ui-dist@5.36.1 LICENSE NOTICE swagger-ui-bundle.js.LICENSE.txt \
    swagger-ui-bundle.js swagger-ui.css

rm -rf "$vendor"
mkdir -p "$(dirname "$vendor")"
mv fresh "$vendor"
