"""A real S3 server on loopback, and a proxy before it that misbehaves on request."""

import http.client
import http.server
import socket
import threading
import urllib.request

import pyarrow.fs
from workspace import SOURCE, Workspace, wait_until

MINIO = SOURCE / ".deps-store/bin/minio"
KEY, SECRET = "tester", "not-to-be-logged"


class Proxy(http.server.ThreadingHTTPServer):
    """`fault` sees each request, and may return "cut", or a status and an error code to answer with."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = target
        self.fault = lambda method, path: None
        self.requests = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        """As it was sent, since the signature may cover how."""
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        size = "Transfer-Encoding" in self.headers
        while size:
            line = self.rfile.readline()
            size = int(line, 16)
            body += line + self.rfile.read(size + 2)
        return body

    def relay(self):
        body = self.read_body()
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self.command, self.path)
        if isinstance(fault, tuple):
            content = f"<Error><Code>{fault[1]}</Code><Message>{fault[1]}</Message></Error>".encode()
            status, headers = fault[0], [("Content-Length", str(len(content)))]
        else:
            store = http.client.HTTPConnection(self.server.target)
            store.request(self.command, self.path, body, dict(self.headers))
            response = store.getresponse()
            status, headers, content = response.status, response.getheaders(), response.read()
            store.close()
        self.send_response_only(status)
        for name, value in headers:
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        if "Content-Length" not in dict(headers):
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)
        self.close_connection = fault == "cut"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class WithStore(Workspace):
    def setUp(self):
        super().setUp()
        if not MINIO.exists():
            self.skipTest(f"There is no {MINIO}; ./dev test installs it.")
        holder = self.enterContext(socket.socket())  # It keeps the port for the store, through restarts.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self.store_address = f"127.0.0.1:{holder.getsockname()[1]}"
        self.environment |= {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{self.store_address}",
        }
        self.start_store()
        self.s3 = pyarrow.fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            scheme="http",
            endpoint_override=self.store_address,
            allow_bucket_creation=True,
        )
        self.s3.create_dir("bucket")

    def start_store(self):
        settings = {
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        self.store = self.start(
            "store",
            "server",
            "objects",
            "--quiet",
            "--address",
            self.store_address,
            program=MINIO,
            **settings,
        )

        def is_up():
            try:
                with urllib.request.urlopen(f"http://{self.store_address}/minio/health/cluster"):
                    return True
            except OSError:
                return False

        wait_until(is_up)

    def proxy(self):
        proxy = Proxy(self.store_address)
        self.addCleanup(proxy.server_close)
        self.addCleanup(proxy.shutdown)
        self.environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{proxy.server_port}"
        return proxy

    def put(self, name, text):
        with self.s3.open_output_stream(f"bucket/{name}") as stream:
            stream.write(text.encode())

    def get(self, name):
        with self.s3.open_input_stream(f"bucket/{name}") as stream:
            return stream.read()

    def objects(self, folder):
        found = self.s3.get_file_info(
            pyarrow.fs.FileSelector(f"bucket/{folder}", recursive=True, allow_not_found=True)
        )
        return sorted(each.path.removeprefix("bucket/") for each in found if each.is_file)
