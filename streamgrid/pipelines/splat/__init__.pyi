from . import differentiable as differentiable
from .blending import render as render
from .cameras import Camera as Camera
from .cameras import orbit as orbit
from .cameras import read_cameras as read_cameras
from .images import psnr as psnr
from .pipeline import Splat as Splat
from .tuning import fine_tune as fine_tune
