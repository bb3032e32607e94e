# No image has been built from this yet. docs/running.md says what was checked, and describes the settings.
FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/retoma UV_LINK_MODE=copy
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --no-editable

FROM python:3.14-slim
RUN useradd --system retoma && install -d -o retoma -m 700 /data
COPY --from=build /opt/retoma /opt/retoma
ENV PATH=/opt/retoma/bin:$PATH RETOMA_DATA_DIR=/data RETOMA_LOG_FORMAT=json
USER retoma
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["retoma"]
CMD ["serve", "--host", "0.0.0.0"]
