"""Usage: template_json.py TEMPLATE

Prints a CloudFormation template as JSON, with tags such as !Ref in their long form.
"""

import json
import sys
from pathlib import Path

from samtranslator.yaml_helper import yaml_parse

if __name__ == "__main__":
    json.dump(yaml_parse(Path(sys.argv[1]).read_text(encoding="utf-8")), sys.stdout)
