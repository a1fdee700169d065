"""Write the stubs in assign_proto/ from the .proto file. Run it with `make proto`."""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as folder:
    outputs = [f"--{kind}_out={folder}" for kind in ("python", "pyi", "grpc_python")]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{HERE}", *outputs]
    subprocess.run([*protoc, "labelassign/v1/assign.proto"], check=True)
    for stub in Path(folder).glob("labelassign/v1/*"):
        # protoc names the Python package after the .proto file's folder.
        text = stub.read_text().replace("from labelassign.v1 import", "from assign_proto import")
        text = text.replace("labelassign.v1.assign_pb2", "assign_proto.assign_pb2")
        (HERE / "assign_proto" / stub.name).write_text(text)
