"""Check the signature of the event on stdin. Needs cryptography and msgspec, and no secret.

offtake keys public > service.pub.pem
python check_signature.py service.pub.pem < event.json
"""

import base64
import sys
from decimal import Decimal
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_public_key

event = msgspec.json.Decoder(float_hook=Decimal).decode(sys.stdin.buffer.read())
label = f"Checks events, key version {event['keyversion']}\n"
key = load_pem_public_key(Path(sys.argv[1]).read_text().partition(label)[2].encode())
signature = base64.b64decode(event.pop("signature", ""))
del event["hmac"]
canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode(event)
try:
    key.verify(signature, canonical)
except InvalidSignature:
    sys.exit("The event is forged or altered.")
print("The event is authentic.")
