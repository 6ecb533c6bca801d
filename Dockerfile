# The captioning server, on a CPU:
#   docker build -t captioner . && docker run --rm -p 127.0.0.1:8000:8000 captioner
FROM python:3.12-slim

RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch torchvision
COPY pyproject.toml requirements.txt README.md LICENSE /src/
COPY captioner /src/captioner
COPY checkpoints /src/checkpoints
RUN pip install --no-cache-dir "/src[serve]" && useradd --create-home captioner

USER captioner
WORKDIR /home/captioner
# With the encoder in the image, a container needs no network.
RUN captioner fetch

EXPOSE 8000
ENTRYPOINT ["captioner", "serve", "--host", "0.0.0.0"]
